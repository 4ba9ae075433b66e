_target_: programs.baselines.ddcot.DDCoT
