# Lingshu has this architecture: model=qwen25_vl model.name=lingshu-medical-mllm/Lingshu-7B
defaults:
  - /backend/local@_here_
  - _self_
name: Qwen/Qwen2.5-VL-7B-Instruct
# At most 1,280 tokens for an image, each of 28 x 28 pixels. The checkpoint's own limit is 16,384.
processor: {min_pixels: 50176, max_pixels: 1003520}
context: 32768
