"""Randomly initialised models of the paper's architectures, small enough to test with."""

import torch
import transformers as hf

from backends.local.weights import model_folder

_TEMPLATE = (
    "{% for turn in messages %}{{ turn['role'] }}: {% for part in turn['content'] %}"
    "{{ '<image>' if part['type'] == 'image' else part['text'] }}{% endfor %}\n{% endfor %}assistant:"
)
_SMALL = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
_VISION = {**_SMALL, "image_size": 32, "patch_size": 8}
_SIDE = {"height": 32, "width": 32}


def save_tiny(architecture, folder):
    source = model_folder("HuggingFaceTB/SmolLM2-135M-Instruct")
    tokenizer = hf.AutoTokenizer.from_pretrained(source, extra_special_tokens={"image_token": "<image>"})
    # Large initial weights make each token depend on all that came before it.
    text = hf.LlamaConfig(
        **_SMALL, vocab_size=len(tokenizer), num_key_value_heads=2, max_position_embeddings=1024, initializer_range=0.3
    )
    shared = {"text_config": text, "image_token_id": tokenizer.image_token_id}
    torch.manual_seed(0)
    if architecture == "llava":
        model = hf.LlavaForConditionalGeneration(
            hf.LlavaConfig(vision_config=hf.CLIPVisionConfig(**_VISION), image_seq_length=16, **shared)
        )
        images = hf.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size=_SIDE)
        processor = hf.LlavaProcessor(
            images,
            tokenizer,
            patch_size=8,
            vision_feature_select_strategy="default",
            num_additional_image_tokens=1,
            chat_template=_TEMPLATE,
        )
    elif architecture == "deepseek_vl":  # The 7B model is of the hybrid kind, with a second, high-resolution tower.
        high = hf.SamVisionConfig(
            hidden_size=32,
            output_channels=8,
            num_hidden_layers=2,
            num_attention_heads=4,
            image_size=64,
            patch_size=8,
            window_size=2,
            global_attn_indexes=[1],
            mlp_dim=32,
        )
        config = hf.DeepseekVLHybridConfig(
            vision_config=hf.SiglipVisionConfig(**_VISION), high_res_vision_config=high, **shared
        )
        model = hf.DeepseekVLHybridForConditionalGeneration(config)
        images = hf.DeepseekVLHybridImageProcessorPil(size=_SIDE, high_res_size={"height": 64, "width": 64})
        processor = hf.DeepseekVLHybridProcessor(images, tokenizer, chat_template=_TEMPLATE, num_image_tokens=16)
    else:  # An architecture that only plain batching runs.
        model = hf.GPT2LMHeadModel(
            hf.GPT2Config(
                vocab_size=len(tokenizer),
                n_embd=32,
                n_layer=2,
                n_head=4,
                eos_token_id=tokenizer.eos_token_id,
                initializer_range=0.3,
            )
        )
        processor = tokenizer
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)
