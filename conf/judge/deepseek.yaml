# Not the paper's DeepSeek-V2, which is retired.
defaults:
  - /backend/routed@_here_
  - _self_
name: deepseek/deepseek-v4-flash
always_needs_key: true
params: {thinking: {type: disabled}}
reads_rationale: false # The authors' judge reads it.
