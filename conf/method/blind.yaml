_target_: programs.baselines.blind.Blind
