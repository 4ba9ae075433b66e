# Small models ramble, so their replies are kept short.
defaults:
  - /backend/local@_here_
  - _self_
shortlist: 0.08
max_tokens:
  default: 40
  answer: 24
  field: 20
  caption: 36
  assign: 20
  guide: 36
  observe: 32
  synthesize: 32
  qvix_questions: 64
  visual_cot_locate: 24
