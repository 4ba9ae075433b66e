# Gated: accept its terms on huggingface.co, and export HF_TOKEN. An image is 896 x 896 pixels and 256 tokens.
defaults:
  - /backend/local@_here_
  - _self_
name: google/medgemma-1.5-4b-it
context: 32768
max_tokens:
  default: 2048 # It may think before it answers.
