defaults:
  - /backend/routed@_here_
  - _self_
name: openai/gpt-3.5-turbo
seed: 127
always_needs_key: true
