"""The settings of a routed model. conf/backend/routed.yaml explains each."""

from dataclasses import dataclass, field
from typing import Any

from backends.validation import Amount, Count, Name, Positive, Switch, Whole

ANY_MODEL = "any"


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
    answers_as: Name | None = None
    takes_images: Switch = False
    send_burned_in: Switch = False

    def additions(self) -> dict[str, Any]:
        """What decides replies besides `name`, `api_base`, `seed` and `params`. See `backends.identity`."""
        deciding = {"chat_completions": self.chat_completions, "answers_as": self.expected_model}
        return {name: value for name, value in deciding.items() if value}

    @property
    def expected_model(self) -> str | None:
        return None if self.answers_as == ANY_MODEL else self.answers_as
