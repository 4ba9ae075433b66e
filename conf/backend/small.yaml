# Small models ramble, so their replies are kept short.
defaults:
  - /backend/local@_here_
  - _self_
shortlist: 0.08
stop_after: 16 # Text ends with the first sentence or line that ends after this many tokens. null: it runs to its limit.
max_tokens:
  default: 64
  answer: 24
  qvix_questions: 96 # A stage with a limit above the default is not stopped early.
  visual_cot_locate: 24
