defaults:
  - mccot
  - _self_
without: [radiology]
