"""`python -m tests.realistic FOLDER [TOKENIZER]` saves LLaVA-1.5-7B's shape with random weights, for the benchmark."""

import sys

import torch
import transformers as hf

from backends.local.weights import model_folder
from tests.tiny_current import _template


def save_realistic(folder, tokenizer="HuggingFaceTB/SmolLM2-135M-Instruct"):
    named = {"image_token": "<image>"}
    tokenizer = hf.AutoTokenizer.from_pretrained(model_folder(tokenizer, weights=False), extra_special_tokens=named)
    text = hf.LlamaConfig(vocab_size=len(tokenizer), max_position_embeddings=4096, eos_token_id=tokenizer.eos_token_id)
    config = hf.LlavaConfig(text_config=text, image_token_index=tokenizer.image_token_id)
    images = hf.CLIPImageProcessor(size={"shortest_edge": 336}, crop_size={"height": 336, "width": 336})
    counting = {"patch_size": 14, "vision_feature_select_strategy": "default", "num_additional_image_tokens": 1}
    hf.LlavaProcessor(images, tokenizer, chat_template=_template("<image>\n"), **counting).save_pretrained(folder)
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        hf.AutoModelForImageTextToText.from_config(config, dtype=torch.float16).save_pretrained(folder)


if __name__ == "__main__":
    save_realistic(*sys.argv[1:])
