"""A natural-language-inference model: does one text follow from another?"""

import logging
import threading
from functools import lru_cache
from typing import Any

import torch
import transformers

from backends.errors import UserError
from backends.local.cores import borrowed_cores
from backends.local.weights import model_folder

logger = logging.getLogger(__name__)

_BATCH = 32
_LONGEST = 512
_lock = threading.Lock()


@lru_cache(maxsize=1)
def _load(name: str, revision: str | None, device: str, dtype: str) -> tuple[Any, Any, int]:
    logger.info("Loading %s (%s, %s)", name, device, dtype)
    transformers.utils.logging.disable_progress_bar()
    folder = model_folder(name, revision)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder, dtype=getattr(torch, dtype))
    labels = {label.lower(): index for label, index in model.config.label2id.items()}
    if "entailment" not in labels:
        raise UserError(f"{name} has no `entailment` label. Choose a model trained on NLI for judge.name.")
    return transformers.AutoTokenizer.from_pretrained(folder), model.to(device).eval(), labels["entailment"]


def entailment(pairs: list[tuple[str, str]], name: str, revision: str | None, device: str, dtype: str) -> list[float]:
    """For each (premise, hypothesis), the probability that the premise entails the hypothesis."""
    found: dict[tuple[str, str], float] = {}
    distinct = sorted(set(pairs), key=lambda pair: (len(pair[0]) + len(pair[1]), pair))
    with _lock, borrowed_cores(), torch.inference_mode():
        for start in range(0, len(distinct), _BATCH):
            tokenizer, model, label = _load(name, revision, device, dtype)
            batch = distinct[start : start + _BATCH]
            texts = [[text.encode("utf-8", "replace").decode() for text in side] for side in zip(*batch, strict=True)]
            inputs = tokenizer(
                *texts,
                padding=True,
                truncation=True,
                max_length=_LONGEST,
                split_special_tokens=True,
                return_tensors="pt",
            )
            probabilities = model(**inputs.to(device)).logits.float().softmax(-1)[:, label]
            found.update(zip(batch, probabilities.tolist(), strict=True))
    return [found[pair] for pair in pairs]
