defaults:
  - /backend/routed@_here_
  - _self_
name: anthropic/claude-sonnet-4-6
always_needs_key: true
chat_completions: true
