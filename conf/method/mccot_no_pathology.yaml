defaults:
  - mccot
  - _self_
without: [pathology]
