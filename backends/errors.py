"""The failures that the product tells apart."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """A mistake that the user can mend. Commands show its message, which names cause and remedy, with no traceback."""


class StopRun(UserError):
    """No further call can succeed (a bad key, a spent budget), so the run stops instead of failing each question."""


class CallFailed(Exception):
    """One call gave nothing usable. It fails its own question and no other.

    `outcome` is `refusal`, `content_filter`, `empty`, `unreadable`, `truncated`, `too_long` or `error`.
    """

    def __init__(self, outcome: str, message: str) -> None:
        super().__init__(outcome, message)
        self.outcome = outcome
        self.message = message

    def __str__(self) -> str:
        return f"{self.outcome}: {self.message}"


class PromptTooLong(CallFailed):
    """The prompt leaves no room for a reply in the model's context."""

    def __init__(self, message: str) -> None:
        super().__init__("too_long", message)


def nearest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of the `known` names, if one is near. `window` finds `image.window`."""
    names = list(known)
    found = [name for name in names if name.endswith(f".{word}")][:3] or get_close_matches(word.lower(), names, 1)
    return f" Did you mean {' or '.join(found)}?" if found else ""
