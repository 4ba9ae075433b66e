# The settings that all commands share.
defaults:
  - _self_
  - model: smolvlm
  - llm: smollm
  - judge: nli
  - method: mccot
  - prompts: paper

specialists: [radiology, anatomy, pathology] # Shipped names, or your own YAML files.
add_specialists: null # A YAML file, or a folder of them, offered as well.

image:
  window: null # lung, bone, brain, soft_tissue, or [centre,width]. null: the file's window, else its range of values.
  frame: null # Counted from 1. null: the middle frame.
  max_side: 2048 # Larger images are scaled down to this many pixels.

concurrency: 64 # Questions in flight.
cache: true # Reuse model replies across runs.
max_calls: null # Stop after this many calls that the cache could not answer.
max_cost: null # Stop before spending more than this many US dollars.
local_only: false # Refuse any model that would be sent text or images off this machine.
keep_out: [] # What MLflow and pages never get: headings, `columns` for all further ones, `image` for names and paths.

tracking:
  enabled: true
  experiment: mccot
  traces: true # A trace for each question.

hydra:
  # Hydra writes nothing: the run folder is the record.
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${scratch:}
  job:
    chdir: false
