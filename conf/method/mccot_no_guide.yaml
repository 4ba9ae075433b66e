defaults:
  - mccot
  - _self_
guide: false
