# @package _global_
# MC-CoT without each of its specialists.
defaults:
  - override /model: llava
  - override /llm: gpt35
  - override /judge: deepseek
hydra:
  sweeper:
    params:
      dataset: path_vqa,vqa_rad,slake
      method: mccot,mccot_no_radiology,mccot_no_anatomy,mccot_no_pathology
