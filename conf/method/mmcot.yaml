_target_: programs.baselines.mmcot.MMCoT
