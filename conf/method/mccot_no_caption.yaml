defaults:
  - mccot
  - _self_
caption: false
