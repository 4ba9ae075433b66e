# @package _global_
# All 13 methods.
defaults:
  - override /model: llava
  - override /llm: gpt35
  - override /judge: deepseek
hydra:
  sweeper:
    params:
      dataset: path_vqa,vqa_rad,slake
      method: direct,plan_solve,cantor_med,ccot,visual_cot,mmcot,ddcot,qd_caption,idealgpt,qvix,fccot,iicot,mccot
