defaults:
  - common
  - _self_
  - dataset: demo

limit: null
seed: 0
out: null # A .json file for the figures.
cache: false
baseline_limit: 4 # Time the sequential baseline on this many of the questions. 0 leaves it out.
padded: [] # Batch sizes at which to time padded batches through generate(), stage by stage. The best is reported.
padded_limit: null # On this many of the questions. null: on all.
gguf: [] # Folders with model.gguf, mmproj.gguf and llm.gguf. llama-server is timed with each, on the product's own calls.
gguf_limit: null # On this many of the questions. null: on all.
llama_server: llama-server --offline --cache-ram 0 # The program, with its options.
views: 2 # How many llama-server makes of an image: a tile and an overview. Beside it, the product encodes as many.
slots: 8 # The calls that llama-server works on at a time.
whole: false # Time the product as a whole programs.run, with its start-up, scores and MLflow, and then its repeat.
bare: false # With latency: also time the product's requests as bare LiteLLM calls, for the ratio of processor time.
latency: null # Seconds. If set, a loopback server with this latency stands in for both models, and
# `concurrency` also caps the calls in flight.
repeat_to: null # Repeat the questions, numbered apart, until there are this many.
