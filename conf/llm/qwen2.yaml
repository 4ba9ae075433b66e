defaults:
  - /backend/routed@_here_
  - _self_
name: dashscope/qwen2-72b-instruct
always_needs_key: true
