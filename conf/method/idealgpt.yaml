_target_: programs.baselines.idealgpt.IdealGPT
rounds: 4
