defaults:
  - /backend/local@_here_
  - _self_
name: OpenGVLab/InternVL3_5-8B-HF
# At most 4 tiles of 448 x 448 pixels and a thumbnail, of 256 tokens each. The checkpoint's own limit is 12 tiles.
processor: {max_patches: 4}
context: 32768
