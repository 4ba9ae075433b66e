defaults:
  - common
  - _self_
  - dataset: demo
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

limit: null
seed: 0
out: null # A .json file for the figures.
cache: false
baseline_limit: 4 # Time the sequential baseline on this many of the questions. 0 leaves it out.
latency: null # Seconds. If set, a loopback server with this latency stands in for both models, and
# `concurrency` also caps the calls in flight.
repeat_to: null # Repeat the questions, numbered apart, until there are this many.

hydra:
  help:
    template: |
      python -m programs.bench [key=value ...]

      Measures throughput beside a sequential baseline.
      For research, not for diagnosis.

      == Choices (group=option) ==
      $APP_CONFIG_GROUPS
      == Settings (key=value) ==
      $CONFIG
