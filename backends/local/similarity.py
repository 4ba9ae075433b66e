"""Ranks words by their likeness to a sentence, under a sentence encoder."""

import threading
from functools import cache
from typing import Any

import torch
import transformers

from backends.local.cores import borrowed_cores
from backends.local.weights import model_folder

_lock = threading.Lock()


@cache
def _encoder(name: str) -> tuple[Any, Any]:
    transformers.utils.logging.disable_progress_bar()
    folder = model_folder(name)
    return transformers.AutoTokenizer.from_pretrained(folder), transformers.AutoModel.from_pretrained(folder)


def rank_by_similarity(encoder: str, sentence: str, words: list[str]) -> list[str]:
    with _lock, borrowed_cores(), torch.inference_mode():
        tokenizer, model = _encoder(encoder)

        def embed(texts: list[str]) -> torch.Tensor:
            inputs = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
            # The sum over tokens points the same way as their mean.
            pooled: torch.Tensor = (model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]).sum(1)
            return pooled

        similarity = torch.cosine_similarity(embed([sentence]), embed(words))
    return [words[index] for index in similarity.argsort(descending=True).tolist()]
