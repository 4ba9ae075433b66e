# First: ollama pull gemma3
defaults:
  - /backend/routed@_here_
  - _self_
name: ollama/gemma3
max_in_flight: 4 # Ollama queues the rest, where they would time out.
timeout: 600
input_price: 0
output_price: 0
