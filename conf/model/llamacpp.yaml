# First: llama-server -m MODEL.gguf --mmproj MMPROJ.gguf --port 8080
defaults:
  - /backend/routed@_here_
  - _self_
name: llamacpp/model # Any name will do, unless the server holds several models.
api_base: http://127.0.0.1:8080/v1
timeout: 600
input_price: 0
output_price: 0
