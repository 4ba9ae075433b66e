"""The settings of a routed model. conf/backend/routed.yaml explains each."""

from dataclasses import dataclass, field
from typing import Any

from backends.identity import hashed_fields
from backends.validation import Amount, Count, Positive, Switch, Whole

DECIDING = ("name", "api_base", "seed", "params")
_NOT_DECIDING = tuple(
    "setting always_needs_key input_price output_price timeout retries backoff max_wait rpm max_in_flight".split()
)


@dataclass(frozen=True)
class RoutedSettings:
    name: str
    setting: str = "llm"
    """The setting that chose this model, for messages."""
    api_base: str | None = None
    always_needs_key: Switch = False
    seed: Whole | None = None
    params: dict[str, Any] = field(default_factory=dict)
    input_price: Amount | None = None
    output_price: Amount | None = None
    timeout: Positive = 180
    retries: Whole = 7
    backoff: Amount = 0.5
    max_wait: Amount = 60
    rpm: Positive | None = None
    max_in_flight: Count | None = None
    chat_completions: Switch = False

    def additions(self) -> dict[str, Any]:
        """What decides replies besides `DECIDING`. See `backends.identity`."""
        return hashed_fields(self, never=DECIDING + _NOT_DECIDING)
