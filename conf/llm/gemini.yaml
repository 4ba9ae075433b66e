defaults:
  - /backend/routed@_here_
  - _self_
name: gemini/gemini-3.5-flash
always_needs_key: true
chat_completions: true
# Thinking uses up max_tokens.
params: {reasoning_effort: minimal}
