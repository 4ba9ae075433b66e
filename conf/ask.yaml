defaults:
  - common
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

context: "" # The patient's history.
out: null # A .json or .html file to write.
