defaults:
  - /backend/routed@_here_
  - _self_
name: dashscope/qwen-vl-max
always_needs_key: true
