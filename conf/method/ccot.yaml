_target_: programs.baselines.ccot.CCoT
