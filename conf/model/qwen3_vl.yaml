defaults:
  - /backend/local@_here_
  - _self_
name: Qwen/Qwen3-VL-8B-Instruct
# At most 1,024 tokens for an image, each of 32 x 32 pixels. The checkpoint's own limit is 16,384.
processor:
  size: {shortest_edge: 65536, longest_edge: 1048576} # Despite their names, both are areas in pixels.
context: 32768
