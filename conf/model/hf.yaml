# Any transformers chat model: model=hf model.name=...
defaults:
  - /backend/local@_here_
  - _self_
