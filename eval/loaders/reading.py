"""What a reader gives."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from eval.records import Question


@dataclass
class Reading:
    questions: list[Question]
    notes: list[str] = field(default_factory=list)
    """Warnings for the user: what was guessed, and what was left out."""
    without_image: int = 0
    """Rows that were left out, on request, because an image is not there."""
    unpack: Callable[[Iterable[str]], None] | None = None
    """Takes these paths' images out of their archive, which is too large to unpack for a sample."""
