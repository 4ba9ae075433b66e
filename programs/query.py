"""The question as a method is given it."""

import string
from collections.abc import Mapping, Sequence
from typing import Self

from backends.errors import UserError

Options = Mapping[str, str] | Sequence[str]


class Query(str):
    """A question's text, which carries what belongs to it. A stage that is handed it shows the options and history.

    Args:
        text: The question alone.
        options: Texts by capital letter.
        history: The patient's.
        related: Keys, such as the patient's, that a solved case must not share with it.
        value: The string that it is, if that holds more than `text`.
    """

    text: str
    options: dict[str, str]
    history: str
    related: Sequence[str]

    def __new__(
        cls, text: str, options: Options | None = None, history: str = "", related: Sequence[str] = (), value: str = ""
    ) -> Self:
        query = super().__new__(cls, value or text)
        query.text, query.options, query.history, query.related = str(text), lettered(options), history, related
        return query

    def written(self, *, options: bool, history: bool) -> str:
        """As a prompt has it."""
        listed = [f"{letter}. {option}" for letter, option in self.options.items()]
        lines = [self.text, *[f"Patient history: {self.history}"] * bool(history and self.history)]
        if options and not all(line in self.text for line in listed):
            lines += ["Options:", *listed]
        return "\n".join(lines)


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
