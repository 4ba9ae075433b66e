# The -hf repository needs no remote code.
defaults:
  - /backend/local@_here_
  - _self_
name: zai-org/glm-4-9b-chat-hf
