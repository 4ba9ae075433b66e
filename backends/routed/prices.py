"""What a routed call costs, and the most that it could."""

import io
import re
from collections.abc import Collection, Mapping
from typing import Any

from PIL import Image

from backends.calls import Call, Reply
from backends.routed.capabilities import listing, other_models
from backends.routed.settings import RoutedSettings

_TOKENS_PER_IMAGE = 6_000
_PIXELS_PER_TOKEN = 750
_TOKENS_PER_4O_MINI_IMAGE = 50_000
"""This model's cheap tokens are made up for by counting 5,667 of them for each tile."""
_OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens", "num_predict")
_LONGEST_OUTPUT = 128_000
"""Assumed where no limit is sent and none is listed."""


class Prices:
    """A model's dollars for a token. `input_price` and `output_price` each replace those of LiteLLM's list."""

    def __init__(self, settings: RoutedSettings) -> None:
        self._settings = settings
        self._overrun = 0, 0
        swapped = other_models(settings) or "model" in (settings.params.get("extra_body") or ())
        listed = {} if swapped else listing(settings.name)
        tier = settings.params.get("service_tier")
        self._input = _rates(listed, "input", tier, settings.input_price)
        self._output = _rates(listed, "output", tier, settings.output_price)
        self._reasoning = listed.get("output_cost_per_reasoning_token") if settings.output_price is None else None

    def of(self, input_tokens: int, output_tokens: int, reasoning_tokens: int = 0) -> float | None:
        """`reasoning_tokens` are among the output tokens. None if a price is unknown."""
        if 0 not in self._input or 0 not in self._output:
            return None
        given, made = (
            rates[max(size for size in rates if size <= input_tokens)] for rates in (self._input, self._output)
        )
        dearer = max(0.0, (self._reasoning or 0.0) - made)
        return input_tokens * given + output_tokens * made + reasoning_tokens * dearer

    def most(self, call: Call) -> float:
        """The most that one try at the call can be billed."""
        given, made = (most + more for most, more in zip(self._most_tokens(call), self._overrun, strict=True))
        return self.of(given, made, made) or 0.0

    def learn_overrun(self, call: Call, reply: Reply) -> None:
        """Some models think beyond their limit, and some gateways add a prompt of their own."""
        given, made = self._most_tokens(call)
        self._overrun = (
            max(self._overrun[0], reply.input_tokens - given),
            max(self._overrun[1], reply.output_tokens - made),
        )

    def _most_tokens(self, call: Call) -> tuple[int, int]:
        return _most_input_tokens(call, self._settings), _most_output_tokens(call, self._settings)


def _rates(listed: dict[str, Any], side: str, tier: str | None, stated: float | None) -> dict[int, float]:
    """Prices by the length of prompt from which they hold."""
    if stated is not None:
        return {0: stated / 1e6}
    rates = {}
    for suffix in ("", f"_{tier}"):
        for key, price in listed.items():
            found = re.fullmatch(rf"{side}_cost_per_token(?:_above_(\d+)k_tokens)?{re.escape(suffix)}", key)
            if found and price is not None:
                rates[1000 * int(found[1] or 0)] = price
    return rates


def _most_input_tokens(call: Call, settings: RoutedSettings) -> int:
    text = sum(len(turn.text.encode(errors="replace")) + 8 for turn in call.turns)  # No token is shorter than a byte.
    least = _TOKENS_PER_4O_MINI_IMAGE if "4o-mini" in settings.name else _TOKENS_PER_IMAGE
    sizes = (Image.open(io.BytesIO(picture.to_bytes())).size for picture in call.pictures)
    return text + sum(max(least, width * height // _PIXELS_PER_TOKEN) for width, height in sizes)


def _most_output_tokens(call: Call, settings: RoutedSettings) -> int:
    """`params` can raise the limit, under several names, add a budget for thinking, and ask for several replies."""
    sent = {"max_tokens": call.max_tokens, **settings.params}
    limit = _largest(sent, _OUTPUT_LIMITS) or listing(settings.name).get("max_output_tokens") or _LONGEST_OUTPUT
    return (limit + _largest(sent, ("budget_tokens", "thinking_budget"))) * (_largest(sent, ("n", "best_of")) or 1)


def _largest(arguments: Mapping[str, Any], names: Collection[str]) -> int:
    own = (int(value) for name, value in arguments.items() if name in names and str(value).isdecimal())
    nested = (_largest(value, names) for value in arguments.values() if isinstance(value, Mapping))
    return max((0, *own, *nested))
