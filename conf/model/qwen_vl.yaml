# Not native in transformers. Serve it with vLLM 0.23 or older, and pass model.api_base.
defaults:
  - /backend/routed@_here_
  - _self_
name: hosted_vllm/Qwen/Qwen-VL-Chat
