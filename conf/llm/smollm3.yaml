defaults:
  - /backend/local@_here_
  - _self_
name: HuggingFaceTB/SmolLM3-3B
context: 32768
max_tokens:
  default: 512
