# A third party's conversion of microsoft/llava-med-v1.5-mistral-7b, which transformers cannot read.
defaults:
  - /backend/local@_here_
  - _self_
name: chaoyinshe/llava-med-v1.5-mistral-7b-hf
# CLIP's 576 tokens for 336 x 336 pixels. Some conversions leave these out.
processor: {patch_size: 14, vision_feature_select_strategy: default, num_additional_image_tokens: 1}
context: 4096
# As in LLaVA-Med's own code (mistral_instruct), which tokenizes the text after an image by itself.
chat_template: >-
  {% for turn in messages %}{{ ' ' if turn.role == 'assistant' else '[INST] ' }}{% for part in turn.content
  %}{{ '<image> \n' if part.type == 'image' else part.text }}{% endfor
  %}{{ ' ' + eos_token if turn.role == 'assistant' else ' [/INST]' }}{% endfor %}
max_tokens:
  default: 512
