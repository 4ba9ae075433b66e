defaults:
  - mccot
  - _self_
without: [anatomy]
