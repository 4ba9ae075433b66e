"""Turns calls into the decoder's input, running the vision tower once for each image."""

from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from cachetools import LRUCache

from backends.calls import Call, Picture
from backends.errors import CallFailed
from backends.local.checkpoint import Checkpoint, to_dtype

_FEATURE_BYTES = 512 * 2**20
_OF_TEXT = ("input_ids", "attention_mask", "token_type_ids", "mm_token_type_ids", "text_replacement_offsets")
_SEE_WHOLE_IMAGES = {"gemma3"}
"""In these, the tokens of an image attend to one another in both directions."""


@dataclass(frozen=True)
class EncodedImage:
    digest: str
    features: torch.Tensor
    text: str
    """What the processor expands the placeholder to. Its ends can merge with the text around it."""
    grid: torch.Tensor | None = None
    """Its frames, rows and columns, for a model that counts positions along them."""
    deeper: tuple[torch.Tensor, ...] = ()
    """Further features, which are added to the outputs of the decoder's first layers."""


@dataclass(frozen=True)
class EncodedPrompt:
    tokens: list[int]
    images: dict[int, EncodedImage]
    """By first position."""
    slots: list[int] = field(default_factory=list)
    """The tokens that the images' features stand in for."""
    positions: list[list[int]] = field(default_factory=list)
    """Each token's position on three axes. Empty where that is its index."""
    mutual: list[range] = field(default_factory=list)
    """Runs of tokens that see one another."""


Feed = tuple[EncodedPrompt, list[int], int]
"""A prompt, the tokens up to the last that is to be read, and the index of the first that the decoder has not read."""


class Embedder:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._images: LRUCache[str, EncodedImage] = LRUCache(
            _FEATURE_BYTES, lambda image: image.features.nbytes * (1 + len(image.deeper))
        )
        model = checkpoint.model
        self._placeholder = model.config.image_token_id if checkpoint.sees else None
        self._rope_index = getattr(model.base_model, "get_rope_index", None)

    def encode(self, call: Call) -> EncodedPrompt:
        checkpoint = self._checkpoint
        text = checkpoint.render(call)
        images = [self._image(picture) for picture in call.pictures]
        if images:
            *pieces, rest = text.split(str(checkpoint.processor.image_token))
            if len(pieces) != len(images):
                raise CallFailed("error", f"the chat template shows {len(pieces)} of {len(images)} images")
            text = "".join(piece + image.text for piece, image in zip(pieces, images, strict=True)) + rest
        tokens = checkpoint.tokenizer.encode(text, add_special_tokens=checkpoint.adds_special_tokens(text))
        if not images:
            return EncodedPrompt(tokens, {})
        slots = [index for index, token in enumerate(tokens) if token == self._placeholder]
        if len(slots) != (features := sum(len(image.features) for image in images)):
            raise CallFailed("error", f"the processor makes {len(slots)} tokens for {features} image features")
        by_start, shown = {}, 0
        for image in images:
            by_start[slots[shown]] = image
            shown += len(image.features)
        mutual = _runs(slots) if checkpoint.model.config.model_type in _SEE_WHOLE_IMAGES else []
        return EncodedPrompt(tokens, by_start, slots, self._positions(tokens, images), mutual)

    def inputs(self, feeds: Sequence[Feed]) -> dict[str, Any]:
        """The decoder's arguments, with the unread tokens of all feeds in one row."""
        model = self._checkpoint.model
        ids: list[int] = []
        positions: list[Any] = []
        rows: list[int] = []
        features = []
        for prompt, tokens, start in feeds:
            unread = slice(bisect_left(prompt.slots, start), bisect_left(prompt.slots, len(tokens)))
            if slots := prompt.slots[unread]:
                whole = [torch.stack([image.features, *image.deeper]) for image in prompt.images.values()]
                features.append(torch.cat(whole, dim=1)[:, unread])
                rows += [len(ids) + slot - start for slot in slots]
            ids += tokens[start:]
            positions += _on_three_axes(prompt, start, len(tokens)) if self._rope_index else range(start, len(tokens))
        for row in rows:
            ids[row] = 0  # Some placeholders lie beyond the vocabulary.
        embeddings = model.get_input_embeddings()(torch.tensor(ids, device=model.device))
        placed = torch.tensor(positions, device=model.device)
        inputs = {
            "inputs_embeds": embeddings[None],
            "position_ids": placed.T[:, None] if placed.ndim > 1 else placed[None],
        }
        if rows:
            shown = torch.zeros(len(ids), dtype=torch.bool, device=model.device)
            shown[rows] = True
            embeddings[shown], *deeper = torch.cat(features, dim=1)
            if deeper:
                inputs |= {"visual_pos_masks": shown[None], "deepstack_visual_embeds": deeper}
        return inputs

    def clear(self) -> None:
        self._images.clear()

    def _positions(self, tokens: list[int], images: list[EncodedImage]) -> list[list[int]]:
        if not self._rope_index:
            return []
        ids = torch.tensor([tokens])
        grids = torch.cat([image.grid for image in images if image.grid is not None])
        kinds = torch.tensor([[int(token == self._placeholder) for token in tokens]])
        positions, _ = self._rope_index(ids, mm_token_type_ids=kinds, image_grid_thw=grids)
        return list(positions[:, 0].T.tolist())

    def _image(self, picture: Picture) -> EncodedImage:
        if known := self._images.get(picture.digest):
            return known
        model, processor = self._checkpoint.model, self._checkpoint.processor
        inputs = processor(
            text=[str(processor.image_token)],
            images=[[self._checkpoint.image_of(picture)]],
            add_special_tokens=False,
            return_text_replacement_offsets=True,
            return_tensors="pt",
        )
        pixels = {
            name: to_dtype(own, model.dtype).to(model.device) for name, own in inputs.items() if name not in _OF_TEXT
        }
        seen = model.model.get_image_features(**pixels, return_dict=True)
        image = EncodedImage(
            picture.digest,
            torch.cat(list(seen.pooler_output)).to(model.dtype),
            inputs["text_replacement_offsets"][0][0]["replacement"],
            inputs.get("image_grid_thw"),
            tuple(torch.cat(list(layer)) for layer in getattr(seen, "deepstack_features", ())),
        )
        with suppress(ValueError):  # It is larger than the whole cache.
            self._images[picture.digest] = image
        return image


def _on_three_axes(prompt: EncodedPrompt, start: int, end: int) -> list[list[int]]:
    """An image takes fewer positions than tokens, and what follows the prompt counts on from its last."""
    known = len(prompt.positions)
    shift = max(prompt.positions[-1]) + 1 - known if known else 0
    return prompt.positions[start:end] + [[index + shift] * 3 for index in range(max(start, known), end)]


def _runs(indices: list[int]) -> list[range]:
    among = set(indices)
    starts = [index for index in indices if index - 1 not in among]
    return list(map(range, starts, [index + 1 for index in indices if index + 1 not in among]))
