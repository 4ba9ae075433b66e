"""The question under way. Stages read it from DSPy's context, so no method has to hand the options on."""

import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import dspy

from backends.errors import UserError

Options = Mapping[str, str] | Sequence[str]
_CHOOSE = "Answer with the letter of one option."


@dataclass(frozen=True)
class Asked:
    question: str = ""
    options: dict[str, str] = field(default_factory=dict)

    @classmethod
    def now(cls) -> Self:
        asked: Self = dspy.settings.get("asked") or cls()
        return asked

    def with_options(self, text: str, choose: bool) -> str:
        listed = [f"{letter}. {option}" for letter, option in self.options.items()]
        shown = [] if all(line in text for line in listed) else ["Options:", *listed]
        return "\n".join([text, *shown, *[_CHOOSE] * choose])


def lettered(options: Options | None) -> dict[str, str]:
    """Texts by capital letter."""
    if not options:
        return {}
    if isinstance(options, str):
        options = options.split("|")
    pairs = options.items() if isinstance(options, Mapping) else zip(string.ascii_uppercase, options, strict=False)
    found = {str(letter).strip().upper(): str(text).strip() for letter, text in pairs}
    if len(found) != len(options) or len(found) < 2 or not set(found) <= set(string.ascii_uppercase):
        raise UserError("Give 2 to 26 options, as a list or by letters from A to Z.")
    if not all(found.values()):
        raise UserError("An option is empty.")
    return found
