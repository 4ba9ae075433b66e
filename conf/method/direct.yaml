_target_: programs.baselines.direct.Direct
