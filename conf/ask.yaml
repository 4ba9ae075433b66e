defaults:
  - common
  - _self_

seed: 0
repeat: 0
out: null # A .json or .html file to write.
