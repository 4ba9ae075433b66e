# Any hosted or served model: llm=api llm.name=...
defaults:
  - /backend/routed@_here_
  - _self_
