# A local LLM that says yes or no where the words leave an answer open. judge.name= takes any chat model.
defaults:
  - /backend/local@_here_
  - _self_
backend: yes_no
name: HuggingFaceTB/SmolLM3-3B
reads_rationale: false
