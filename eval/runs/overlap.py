"""What compiled prompts were tuned on, so that a test can leave it out."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from backends.errors import UserError
from backends.imaging.images import View, load_scan, source_digest
from eval.questions import Question


@dataclass(frozen=True)
class TunedOn:
    """Empty, and false, for prompts that were not compiled."""

    images: frozenset[str] = frozenset()
    """Hashes of each image's file and of its pixels, so that no other name, format or window hides it."""
    tuning: dict[str, Any] = field(default_factory=dict, compare=False)
    """`optimizer`, `seed`, and `settings`, a hash that compilations share if they differ in their seed alone."""

    def __bool__(self) -> bool:
        return bool(self.images)

    @classmethod
    def read(cls, file: Path, content: Mapping[str, Any]) -> Self:
        """`content` is that of `file`, a prompts.json."""
        tuning = {name: content.get(name) for name in ("optimizer", "seed", "settings")}
        return cls(frozenset(content["tuned_on"]["images"]), tuning)

    def including(self, questions: Iterable[Question], view: View) -> "TunedOn":
        paths = {path for question in questions for path in question.paths}
        return TunedOn(self.images.union(*(_hashes(path, view) for path in paths)))


@dataclass(frozen=True)
class HeldOut:
    questions: list[Question]
    """Those that a run asks."""
    counts: dict[str, int] = field(default_factory=dict)
    """For metrics.json."""
    notes: list[str] = field(default_factory=list)


def hold_out(tuned_on: TunedOn, questions: Sequence[Question], view: View, keep: bool = False) -> HeldOut:
    """The questions that the prompts were not tuned on. With `keep`, all, and the others are only counted."""
    if not tuned_on:
        return HeldOut(list(questions))
    paths = {path for question in questions for path in question.paths}
    seen = {path for path in paths if _hashes(path, view) & tuned_on.images}
    unseen = [question for question in questions if seen.isdisjoint(question.paths)]
    overlap = len(questions) - len(unseen)
    counts = {"overlap_images": len(seen), "overlap_questions": overlap, "overlap_left_out": 0 if keep else overlap}
    found = f"The prompts were tuned on the images or patients of {overlap:,} of these {len(questions):,} questions"
    if keep:
        return HeldOut(list(questions), counts, [f"{found}, so this run is no test of them."] * bool(overlap))
    if not unseen:
        raise UserError(f"{found}. Test on others, or set keep_tuned_on=true for a score that is marked as no test.")
    return HeldOut(unseen, counts, [f"{found}. Those are left out."] * bool(overlap))


def count_overlap(tuned_on: Any, questions: Sequence[Question], view: View) -> dict[str, int]:
    return hold_out(tuned_on if isinstance(tuned_on, TunedOn) else TunedOn(tuned_on), questions, view, keep=True).counts


def image_hashes(path: str, view: View) -> set[str]:
    return _hashes(path, view)


def _hashes(path: str, view: View) -> set[str]:
    try:
        return {load_scan(path, view).details["sha256"], source_digest(path)}
    except UserError:
        return set()  # Its questions fail by themselves.
