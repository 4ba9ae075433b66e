defaults:
  - /backend/local@_here_
  - _self_
name: Qwen/Qwen3-8B
context: 32768
