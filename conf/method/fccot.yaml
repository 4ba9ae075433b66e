_target_: programs.baselines.fccot.FCCoT
