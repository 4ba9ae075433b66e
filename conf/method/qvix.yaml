_target_: programs.baselines.qvix.QVix
