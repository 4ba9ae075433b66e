defaults:
  - common
  - _self_
  - dataset: demo
  - executor: local
  - experiment: null

limit: null # Answer a seeded sample of this many questions.
seed: 0
repeat: 0 # 1, 2, ...: an independent repeat on the same questions. A greedy model gives the same answers in each.
out: null # The run folder or, in a sweep, the folder of run folders. null: under runs/, named after the settings.
keep_tuned_on: false # true: also ask the questions that compiled prompts were tuned on. The run is then marked as no test.
dry_run: false # Print calls and cost, and call nothing.
