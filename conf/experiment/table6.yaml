# @package _global_
# Other LLMs. LLaVA and GLM-4 together are 33 GB of weights.
defaults:
  - override /model: llava
  - override /llm: gpt35
  - override /judge: deepseek
hydra:
  sweeper:
    params:
      llm: glm4,qwen2,deepseek
      dataset: path_vqa,vqa_rad,slake
      method: qvix,ddcot,iicot,mccot
