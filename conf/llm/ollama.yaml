# First: ollama pull llama3.1
defaults:
  - /backend/routed@_here_
  - _self_
name: ollama/llama3.1
chat_completions: true
max_in_flight: 4 # Ollama queues the rest, where they would time out.
timeout: 600
input_price: 0
output_price: 0
