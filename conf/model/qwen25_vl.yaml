# Lingshu has this architecture: model=qwen25_vl model.name=lingshu-medical-mllm/Lingshu-7B
defaults:
  - /backend/local@_here_
  - _self_
name: Qwen/Qwen2.5-VL-7B-Instruct
# At most 1,280 tokens for an image, each of 28 x 28 pixels. The checkpoint's own limit is 16,384.
processor:
  size: {shortest_edge: 50176, longest_edge: 1003520} # Despite their names, both are areas in pixels.
context: 32768
