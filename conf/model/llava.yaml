defaults:
  - /backend/local@_here_
  - _self_
name: llava-hf/llava-1.5-7b-hf
gpu_dtype: float16
context: 4096
