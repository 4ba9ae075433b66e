"""Picks one of several scores: the best, or at a temperature a random one."""

import hashlib

import torch

from backends.calls import Call


class Sampler:
    """The draws of one call. They depend on its seed and its prompt, and not on the batch that it is in."""

    def __init__(self, call: Call) -> None:
        self._temperature = call.temperature
        self._random = torch.Generator()
        if call.seed is None:
            self._random.seed()
        else:
            # With the seed alone, all questions of a run would get the same luck, such as a liking for option B.
            asked = [call.seed, *((turn.text, [image.digest for image in turn.pictures]) for turn in call.turns)]
            self._random.manual_seed(int.from_bytes(hashlib.sha256(ascii(asked).encode()).digest()[:8]))

    def pick(self, logits: torch.Tensor) -> int:
        if self._temperature <= 0:
            return int(logits.numpy().argmax())
        shares = ((logits - logits.max()) / self._temperature).softmax(0)
        return int(torch.multinomial(shares, 1, generator=self._random))
