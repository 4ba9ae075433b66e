# Any hosted or served model: model=api model.name=...
defaults:
  - /backend/routed@_here_
  - _self_
