defaults:
  - /backend/local@_here_
  - _self_
name: Qwen/Qwen3-VL-8B-Instruct
# At most 1,024 tokens for an image, each of 32 x 32 pixels. The checkpoint's own limit is 16,384.
processor: {min_pixels: 65536, max_pixels: 1048576}
context: 32768
