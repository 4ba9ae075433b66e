defaults:
  - deepseek
  - _self_
name: deepseek/deepseek-flash
