"""The temperature and the seed of a call. A seed is part of the cache key, so each draw is made once and kept."""

import hashlib
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import dspy

SAMPLING_TEMPERATURE = 0.7
"""For a method that needs samples from a greedy model."""
UNCAPPED_TIMES = 5
"""The most calls that an estimate assumes of a stage with no cap, for each sample of its method."""


def sample(number: int, temperature: float | None = None) -> AbstractContextManager[None]:
    """Calls inside are sampled, independently of those under another `number`.

    Without a `temperature` they take their model's, or `SAMPLING_TEMPERATURE` where that is 0.
    """
    outer = dspy.settings.get("samples") or ()
    context: AbstractContextManager[None] = dspy.context(samples=(*outer, number), sample_temperature=temperature)
    return context


@dataclass(frozen=True)
class Draw:
    """A run's `seed` and `repeat`."""

    seed: int = 0
    repeat: int = 0

    def of_call(
        self, model_temperature: float, config: Mapping[str, Any], content: Iterable[str]
    ) -> tuple[float | None, int | None]:
        """The temperature and seed under a predictor's `config`. `content` sets questions' draws apart."""
        samples = dspy.settings.get("samples") or ()
        temperature, named = config.get("temperature"), config.get("seed", config.get("rollout_id"))
        if not (samples or self.repeat or model_temperature) and (named is not None or not temperature):
            return temperature, named
        if temperature is None:
            temperature = dspy.settings.get("sample_temperature")
        if temperature is None:
            temperature = model_temperature or (SAMPLING_TEMPERATURE if samples else None)
        elif temperature and named is None and not samples and config.get("temperature"):
            return temperature, None  # Its caller expects another reply each time.
        digest = hashlib.sha256(repr((self.seed, self.repeat, samples, named)).encode())
        for text in content:
            digest.update(text.encode())
        return temperature, int.from_bytes(digest.digest()[:4]) >> 1
