"""Turns a call into the decoder's input, running the vision tower once for each image."""

from dataclasses import dataclass

import torch
from cachetools import LRUCache

from backends.calls import Call, Picture
from backends.local.checkpoint import Checkpoint, decode, to_dtype

_FEATURE_BYTES = 512 * 2**20


@dataclass(frozen=True)
class EncodedImage:
    digest: str
    tokens: list[int]
    """What the processor expands the placeholder to."""
    features: torch.Tensor


@dataclass(frozen=True)
class EncodedPrompt:
    tokens: list[int]
    images: dict[int, EncodedImage]
    """By first position."""


class Embedder:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._images: LRUCache[str, EncodedImage] = LRUCache(_FEATURE_BYTES, lambda image: image.features.nbytes)
        self._placeholder = checkpoint.model.config.image_token_id if checkpoint.sees else None

    def encode(self, call: Call) -> EncodedPrompt:
        checkpoint = self._checkpoint
        text = checkpoint.render(call)
        pictures = iter(call.pictures)
        tokens: list[int] = []
        images = {}
        for token in checkpoint.tokenizer.encode(text, add_special_tokens=checkpoint.adds_special_tokens(text)):
            if token == self._placeholder:
                image = images[len(tokens)] = self._image(next(pictures))
                tokens += image.tokens
            else:
                tokens.append(token)
        return EncodedPrompt(tokens, images)

    def embed(self, tokens: list[int], prompt: EncodedPrompt | None = None) -> torch.Tensor:
        """Embeddings of `tokens`, with the features of the prompt's images in place of their placeholders."""
        model = self._checkpoint.model
        ids = torch.tensor(tokens, device=model.device)
        embeddings: torch.Tensor = model.get_input_embeddings()(ids)
        if prompt and prompt.images:
            embeddings[ids == self._placeholder] = torch.cat([image.features for image in prompt.images.values()])
        return embeddings

    def _image(self, picture: Picture) -> EncodedImage:
        if known := self._images.get(picture.digest):
            return known
        model, processor = self._checkpoint.model, self._checkpoint.processor
        inputs = processor(
            text=[str(processor.image_token)], images=[[decode(picture)]], add_special_tokens=False, return_tensors="pt"
        ).to(model.device)
        pixels = {name: to_dtype(value, model.dtype) for name, value in inputs.items() if "pixel" in name}
        features = torch.cat(list(model.model.get_image_features(**pixels, return_dict=True).pooler_output))
        image = EncodedImage(picture.digest, inputs["input_ids"][0].tolist(), features.to(model.dtype))
        self._images[picture.digest] = image
        return image
