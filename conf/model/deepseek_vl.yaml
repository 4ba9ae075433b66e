defaults:
  - /backend/local@_here_
  - _self_
name: deepseek-community/deepseek-vl-7b-chat
context: 4096 # What it was trained on. The conversion's config says 16,384.
