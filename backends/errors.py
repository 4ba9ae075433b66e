"""The failures that the product tells apart."""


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
