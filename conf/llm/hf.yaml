# Any transformers chat model: llm=hf llm.name=...
defaults:
  - /backend/local@_here_
  - _self_
