defaults:
  - /backend/routed@_here_
  - _self_
name: openai/gpt-6.1-terra
always_needs_key: true
# While it thinks, it takes no temperature, and the thinking uses up max_tokens.
params: {reasoning_effort: none}
