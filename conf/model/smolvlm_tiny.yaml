defaults:
  - /backend/small@_here_
  - _self_
name: HuggingFaceTB/SmolVLM-256M-Instruct
# One tile. The default 17 take 17 times as long.
processor: {do_image_splitting: false, size: {longest_edge: 512}}
