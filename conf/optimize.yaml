defaults:
  - common
  - _self_
  - dataset: slake
  - optimizer: gepa
  - llm@reflection: null # The text model that rewrites prompts, as in reflection=gpt35. null: the `llm`.

limit: 100 # Questions, both parts together.
seed: 0
choose_share: 0.5 # The share of the images on whose questions the best prompts are chosen.
reflection_tokens: 400 # The longest instruction that the reflection model may write.
out: null # The folder for prompts.json. null: under runs/.
