# @package _global_
# MC-CoT without each of its steps.
defaults:
  - override /model: llava
  - override /llm: gpt35
  - override /judge: deepseek
hydra:
  sweeper:
    params:
      dataset: path_vqa,vqa_rad,slake
      method: mccot,mccot_no_caption,mccot_no_guide,mccot_mllm_summary
