"""A loaded model with its chat template."""

from typing import Any

import torch

from backends.calls import Call
from backends.local.chat_format import ChatFormat
from backends.local.loading import load_model
from backends.local.settings import LocalSettings

_FALLBACK_CONTEXT = 4096


class Checkpoint(ChatFormat):
    def __init__(self, settings: LocalSettings, device: str) -> None:
        super().__init__(settings)
        self.model = load_model(settings, self.config, device)
        self.text_config = self.model.config.get_text_config()
        self.context: int = settings.context or getattr(self.text_config, "max_position_embeddings", _FALLBACK_CONTEXT)
        ends = self.model.generation_config.eos_token_id
        # A conversion may keep Llama's default of 2, which in DeepSeek-VL's vocabulary is "#".
        controls = set(ends if isinstance(ends, list) else [ends]) & self.tokenizer.added_tokens_decoder.keys()
        self.end_tokens = {*controls, self.tokenizer.eos_token_id} - {None}

    def tensors(self, calls: list[Call]) -> Any:
        """Left-padded inputs for `generate`."""
        prompts = [self.render(call) for call in calls]
        images = [[self.image_of(picture) for picture in call.pictures] for call in calls]
        if self.tokenizer.pad_token is None:
            self.tokenizer.pad_token = self.tokenizer.eos_token
        self.tokenizer.padding_side = "left"
        inputs = self.processor(
            text=prompts,
            **({"images": images} if any(images) else {}),
            add_special_tokens=self.adds_special_tokens(prompts[0]),
            padding=True,
            return_tensors="pt",
        ).to(self.model.device)
        return {name: to_dtype(value, self.model.dtype) for name, value in inputs.items()}


def to_dtype(value: Any, dtype: torch.dtype) -> Any:
    return value.to(dtype) if torch.is_tensor(value) and value.is_floating_point() else value
