# Any hosted or served model: judge=api judge.name=...
defaults:
  - /backend/routed@_here_
  - _self_
reads_rationale: false # The authors' judge reads it.
