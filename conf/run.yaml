defaults:
  - common
  - _self_
  - dataset: demo
  - executor: local
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

limit: null # Answer a seeded sample of this many questions.
seed: 0
repeat: 0 # 1, 2, ...: an independent repeat on the same questions. A greedy model gives the same answers in each.
out: null # The run folder or, in a sweep, the folder of run folders. null: under runs/, named after the settings.
dry_run: false # Print calls and cost, and call nothing.

hydra:
  help:
    template: |
      python -m programs.run [--multirun] [key=value ...]

      Answers a dataset, scores it and logs it to MLflow. The same command resumes.
      For research, not for diagnosis.

      == Choices (group=option) ==
      $APP_CONFIG_GROUPS
      == Settings (key=value) ==
      $CONFIG
