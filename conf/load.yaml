# The settings of programs.api.load.
defaults:
  - common
  - _self_

seed: 0
repeat: 0
