defaults:
  - /backend/local@_here_
  - _self_
name: llava-hf/llava-1.5-7b-hf
gpu_dtype: float16
context: 4096
# As in LLaVA's own code (vicuna_v1). The conversion's template lacks the first two sentences and the end of each reply.
# LLaVA tokenizes the text after an image by itself, which puts a space before it.
chat_template: >-
  A chat between a curious user and an artificial intelligence assistant.
  The assistant gives helpful, detailed, and polite answers to the user's questions.
  {% for turn in messages %}{{ 'ASSISTANT: ' if turn.role == 'assistant' else 'USER: ' }}{% for part in turn.content
  %}{{ '<image> \n' if part.type == 'image' else part.text }}{% endfor
  %}{{ eos_token if turn.role == 'assistant' else ' ' }}{% endfor %}ASSISTANT:
