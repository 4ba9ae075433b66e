"""Saves a vision model of InternVL3.5-1B's shape with random weights, for the benchmark."""

import sys

import torch
import transformers as hf

from backends.local.weights import model_folder
from tests.tiny_current import _template


def save_realistic(folder):
    named = {"start_image": "<img>", "end_image": "</img>", "context_image": "<IMG_CONTEXT>", "video": "<video>"}
    tokenizer = hf.AutoTokenizer.from_pretrained(
        model_folder("HuggingFaceTB/SmolLM2-135M-Instruct", weights=False),
        extra_special_tokens={f"{name}_token": token for name, token in named.items()},
    )
    sizes = {"hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 28, "head_dim": 128}
    text = hf.Qwen3Config(
        **sizes, vocab_size=len(tokenizer), num_attention_heads=16, num_key_value_heads=8, eos_token_id=2
    )
    # The default tower is InternViT-300M, on tiles of 448 x 448.
    config = hf.InternVLConfig(text_config=text, image_token_id=tokenizer.context_image_token_id)
    images = hf.GotOcr2ImageProcessor(size={"height": 448, "width": 448})
    template = _template("<IMG_CONTEXT>\n")
    hf.InternVLProcessor(images, tokenizer, hf.InternVLVideoProcessor(), chat_template=template).save_pretrained(folder)
    torch.manual_seed(0)
    hf.InternVLForConditionalGeneration(config).save_pretrained(folder)


if __name__ == "__main__":
    save_realistic(sys.argv[1])
