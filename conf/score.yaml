defaults:
  - common
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

out: null # The run folder to make from a file of predictions.
name: null # What tables call that run. null: the file's name.
columns: {id: null, image: null, question: null, answer: null, pred: null} # The file's own column names.
