"""Small encoder models: vectors of length 1 for images and sentences, and whether one text entails another."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from PIL import Image

from backends.errors import StopRun, UserError
from backends.local.cpu import releasing_threads
from backends.local.devices import ALL_GPUS, choose_device
from backends.local.engine import unload_idle
from backends.local.loading import load_whole
from backends.local.weights import model_folder, resolve_revision
from backends.redaction import describe_error

logger = logging.getLogger(__name__)

_BATCH = 32
_LONGEST_PAIR = 512
_CLASSES = {
    "an encoder of images": ("AutoImageProcessor", "AutoModel"),
    "an encoder of text": ("AutoTokenizer", "AutoModel"),
    "a judge": ("AutoTokenizer", "AutoModelForSequenceClassification"),
}
_lock = threading.Lock()


def embed_images(encoder: str, images: Sequence[Image.Image]) -> NDArray[np.float32]:
    """A vision transformer's class token joined to its mean patch, or a convolutional network's mean feature."""
    with _using("an encoder of images", encoder) as (processor, model):
        # Most encoders' processors would cut out the centre, and with it a finding at the edge.
        crops = getattr(processor, "do_center_crop", False)
        whole = {"do_center_crop": False, "size": dict(processor.crop_size)} if crops else {}
        pixels = processor(images=[own.convert("RGB") for own in images], **whole, return_tensors="pt")["pixel_values"]
        tower = getattr(model, "vision_model", model)  # CLIP and SigLIP also hold a text model.
        states = tower(pixel_values=pixels.to(model.device)).last_hidden_state
        return _unit(states.mean((2, 3)) if states.ndim == 4 else torch.cat([states[:, 0], states[:, 1:].mean(1)], 1))


def embed_texts(encoder: str, texts: Sequence[str]) -> NDArray[np.float32]:
    with _using("an encoder of text", encoder) as (tokenizer, model):
        inputs = tokenizer(list(texts), padding=True, truncation=True, return_tensors="pt").to(model.device)
        return _unit((model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]).sum(1))


def rank_by_similarity(encoder: str, sentence: str, words: list[str]) -> list[str]:
    vectors = embed_texts(encoder, [sentence, *words])
    return [words[index] for index in (-vectors[1:] @ vectors[0]).argsort()]


def entailment(pairs: list[tuple[str, str]], name: str, revision: str | None, device: str, dtype: str) -> list[float]:
    """For each (premise, hypothesis), the probability that the premise entails the hypothesis."""
    found: dict[tuple[str, str], float] = {}
    distinct = sorted(set(pairs), key=lambda pair: (len(pair[0]) + len(pair[1]), pair))
    for start in range(0, len(distinct), _BATCH):
        batch = distinct[start : start + _BATCH]
        texts = [[text.encode("utf-8", "replace").decode() for text in side] for side in zip(*batch, strict=True)]
        with _using("a judge", name, revision, device, dtype) as (tokenizer, model):
            labels = {label.lower(): index for label, index in model.config.label2id.items()}
            if "entailment" not in labels:
                raise UserError(f"{name} has no `entailment` label. Choose a model trained on NLI for judge.name.")
            options = {"padding": True, "truncation": True, "max_length": _LONGEST_PAIR, "split_special_tokens": True}
            logits = model(**tokenizer(*texts, **options, return_tensors="pt").to(model.device)).logits
            found.update(zip(batch, logits.float().softmax(-1)[:, labels["entailment"]].tolist(), strict=True))
    return [found[pair] for pair in pairs]


@contextmanager
def _using(
    kind: str, name: str, revision: str | None = None, device: str = "auto", dtype: str = "float32"
) -> Iterator[tuple[Any, Any]]:
    with _lock, releasing_threads(), torch.inference_mode():
        try:
            loaded = _load(kind, name, resolve_revision(name, revision), choose_device(device), dtype)
        except (OSError, ValueError, UserError) as error:
            raise StopRun(f"{name} cannot be loaded as {kind}: {describe_error(error)}") from error
        yield loaded


@lru_cache(maxsize=len(_CLASSES))
def _load(kind: str, name: str, revision: str, device: str, dtype: str) -> tuple[Any, Any]:
    logger.info("Loading %s (%s, %s)", name, device, dtype)
    transformers.utils.logging.disable_progress_bar()
    reader, loader = (getattr(transformers, own) for own in _CLASSES[kind])
    folder = model_folder(name, revision)
    if kind == "a judge":
        unload_idle()
    model = load_whole(loader, folder, dtype=getattr(torch, dtype))
    return reader.from_pretrained(folder), model.to("cuda" if device == ALL_GPUS else device)


def _unit(vectors: torch.Tensor) -> NDArray[np.float32]:
    unit: NDArray[np.float32] = torch.nn.functional.normalize(vectors.float(), dim=1).cpu().numpy()
    return unit
