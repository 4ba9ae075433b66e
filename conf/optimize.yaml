defaults:
  - common
  - _self_
  - dataset: slake
  - optimizer: gepa
  - llm@reflection: null # The text model that rewrites prompts, as in reflection=gpt35. null: the `llm`.
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

limit: 100 # Questions, both parts together.
seed: 0
choose_share: 0.5 # The share of the images on whose questions the best prompts are chosen.
reflection_tokens: 400 # The longest instruction that the reflection model may write.
out: null # The folder for prompts.json. null: under runs/.

hydra:
  help:
    template: |
      python -m optimize.run [key=value ...]

      Compiles prompts on a validation split, and writes prompts.json.
      For research, not for diagnosis.

      == Choices (group=option) ==
      $APP_CONFIG_GROUPS
      == Settings (key=value) ==
      $CONFIG
