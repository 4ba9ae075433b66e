_target_: programs.baselines.debate.Debate
agents: 3
rounds: 2 # How often each agent speaks, its first answer included.
temperature: null # null: the model's own, or 0.7 where that is 0.
