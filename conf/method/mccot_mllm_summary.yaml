defaults:
  - mccot
  - _self_
synthesizer: mllm
