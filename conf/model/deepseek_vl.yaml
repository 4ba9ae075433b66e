defaults:
  - /backend/local@_here_
  - _self_
name: deepseek-community/deepseek-vl-7b-chat
