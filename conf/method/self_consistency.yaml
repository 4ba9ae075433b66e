_target_: programs.baselines.self_consistency.SelfConsistency
wraps: direct # Any other method, such as mccot or mine.X.
samples: 5
temperature: null # null: each model's own, or 0.7 where that is 0.
