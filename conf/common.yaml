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
  survey: true # Look through all of a volume, film or slide. false: 4 slices, one frame of a file, or an overview.
  slab: 5 # For the survey, thinner slices are averaged into slabs of this many millimetres. 0: every slice alone.
  frame: null # Only this slice or frame, counted from 1.
  slices: null # Only these: how many, evenly spaced, or a list such as [40,44].
  series: null # In a folder with several: its number, its description, or largest. In a 4-D file: the volume's number.
  plane: null # axial, coronal or sagittal. null: the plane in which the volume was taken.
  magnification: null # Of a slide: look through it at this power alone, such as 20.
  region: null # Of a slide: [left,top,width,height] in pixels of its full size.
  max_side: 2048 # Larger images are scaled down to this many pixels.

cases: # Solved cases, for nearest_cases and mccot_cases.
  path: null # A question file with answers, or a benchmark's download.
  split: null # Of that download or, without a path, of the run's benchmark.
  images: null # These four read the file, as those of `dataset` do.
  sheet: null
  encoding: null
  columns: {}
  image_encoder: facebook/dinov2-small
  text_encoder: sentence-transformers/all-MiniLM-L6-v2

confidence: auto # Token probabilities, where the engine gives them. samples: agreement among sampled answers. Or none.
confidence_samples: 5
metrics: [] # Your own, such as [mine.bleu]: functions of `answer` and `reference`.

concurrency: 64 # Questions in flight.
cache: true # Reuse model replies across runs.
max_calls: null # Stop after this many calls that the cache could not answer.
max_cost: null # Stop before spending more than this many US dollars.
local_only: false # Refuse any model that would be sent text or images off this machine.
share: null # Of your own data, the further columns that MLflow and pages may hold, such as [site]. `image` stands for
# file names, and `dataset` for the sheet's name. null: what the run was given before, and at first none.

tracking:
  enabled: true
  experiment: mccot
  traces: true # A trace for each question.
  max_traces: 1000 # A larger run gets traces for this many questions, and for as many failed ones.
