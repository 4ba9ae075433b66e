"""A loaded model with its chat template."""

import io
import re
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image

from backends.calls import Call, Picture
from backends.errors import CallFailed, UserError

_FALLBACK_CONTEXT = 4096


class Checkpoint:
    """A text or vision model, and the rendering of calls into its prompts."""

    def __init__(
        self,
        folder: Path,
        device: str,
        dtype: str,
        *,
        context: int | None = None,
        processor: dict[str, Any] | None = None,
        trust_remote_code: bool = False,
    ) -> None:
        transformers.utils.logging.disable_progress_bar()
        common: dict[str, Any] = {"trust_remote_code": trust_remote_code, "local_files_only": True}
        config = transformers.AutoConfig.from_pretrained(folder, **common)
        self.sees = hasattr(config, "vision_config")
        loader: Any = transformers.AutoModelForImageTextToText if self.sees else transformers.AutoModelForCausalLM
        reader: Any = transformers.AutoProcessor if self.sees else transformers.AutoTokenizer
        self.processor = reader.from_pretrained(folder, **common, **(processor or {}))
        self.tokenizer = self.processor.tokenizer if self.sees else self.processor
        if not self.processor.chat_template:
            raise UserError("it has no chat template. Choose an instruction-tuned (chat) model")
        self.model = loader.from_pretrained(folder, dtype=getattr(torch, dtype), **common).to(device).eval()
        self.text_config = self.model.config.get_text_config()
        self.context: int = context or getattr(self.text_config, "max_position_embeddings", _FALLBACK_CONTEXT)
        ends = self.model.generation_config.eos_token_id
        self.end_tokens = {*(ends if isinstance(ends, list) else [ends]), self.tokenizer.eos_token_id} - {None}
        markers = {token.content for token in self.tokenizer.added_tokens_decoder.values() if token.special}
        markers |= {str(getattr(self.processor, "image_token", ""))}
        self._markers = re.compile("|".join(re.escape(marker) for marker in markers if len(marker) > 1) or "$^")

    def defuse(self, text: str) -> str:
        """A zero-width space keeps "<image>" or "<|im_end|>" in a question from acting as a control token."""
        return self._markers.sub(lambda marker: f"{marker[0][0]}\u200b{marker[0][1:]}", text)

    def render(self, call: Call) -> str:
        """The prompt as text, with one placeholder for each image."""
        if call.pictures and not self.sees:
            raise CallFailed("error", "a text model was given an image. Choose a vision model for `model`")
        messages = []
        for turn in call.turns:
            text = self.defuse(turn.text)
            parts = [*({"type": "image"} for _ in turn.pictures), {"type": "text", "text": text}]
            messages.append({"role": turn.role, "content": parts if self.sees else text})
        # Hybrid reasoning models would spend the token limit on thinking. Other templates ignore the switch.
        switches = {"enable_thinking": False} if "enable_thinking" in str(self.processor.chat_template) else {}
        return str(self.processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False, **switches))

    def adds_special_tokens(self, prompt: str) -> bool:
        """Vision templates such as LLaVA's leave the start token to the tokenizer."""
        start = self.tokenizer.bos_token
        return self.sees and not (start and prompt.startswith(start))

    def tensors(self, calls: list[Call]) -> Any:
        """Left-padded inputs for `generate`."""
        prompts = [self.render(call) for call in calls]
        images = [[decode(picture) for picture in call.pictures] for call in calls]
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


def decode(picture: Picture) -> Image.Image:
    return Image.open(io.BytesIO(picture.to_bytes())).convert("RGB")


def to_dtype(value: Any, dtype: torch.dtype) -> Any:
    return value.to(dtype) if torch.is_tensor(value) and value.is_floating_point() else value
