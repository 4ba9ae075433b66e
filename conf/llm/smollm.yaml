defaults:
  - /backend/small@_here_
  - _self_
name: HuggingFaceTB/SmolLM2-1.7B-Instruct
