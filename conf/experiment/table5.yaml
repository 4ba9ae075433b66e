# @package _global_
# Other vision models.
defaults:
  - override /model: llava
  - override /llm: gpt35
  - override /judge: deepseek
hydra:
  sweeper:
    params:
      model: qwen_vl,deepseek_vl,qwen_vl_max
      dataset: path_vqa,vqa_rad,slake
      method: direct,visual_cot,ddcot,mccot
