"""What compiled prompts were tuned on, so that a test can leave it out."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Self

from backends.errors import UserError
from backends.imaging.images import View, load_scan, source_digest
from eval.files import write_json
from eval.questions import Question, cluster_key

_PATIENTS = "patients.json"
"""Apart from prompts.json, which is made to be shared: the hash of a short id can be reversed by trying all."""


@dataclass(frozen=True)
class TunedOn:
    """Empty, and false, for prompts that were not compiled."""

    images: frozenset[str] = frozenset()
    """Hashes of each image's file and of its pixels, so that no other name, format or window hides it."""
    patients: frozenset[str] = frozenset()
    """Hashes of their ids."""
    tuning: dict[str, Any] = field(default_factory=dict, compare=False)
    """`optimizer`, `seed`, and `settings`, a hash that compilations share if they differ in their seed alone."""

    def __bool__(self) -> bool:
        return bool(self.images)

    @classmethod
    def read(cls, file: Path, content: Mapping[str, Any]) -> Self:
        """`content` is that of `file`, a prompts.json."""
        beside = file.with_name(_PATIENTS)
        return cls(
            frozenset(content["tuned_on"]["images"]),
            frozenset(json.loads(beside.read_bytes()) if beside.exists() else ()),
            {name: content.get(name) for name in ("optimizer", "seed", "settings")},
        )

    def write(self, file: Path) -> dict[str, list[str]]:
        """Writes what belongs beside `file`, and returns what belongs in it."""
        write_json(file.with_name(_PATIENTS), sorted(self.patients))
        return {"images": sorted(self.images)}

    def including(self, questions: Sequence[Question], view: View) -> "TunedOn":
        paths = {path for question in questions for path in question.paths}
        images = self.images.union(*(_hashes(path, view) for path in paths))
        return TunedOn(images, self.patients.union(filter(None, map(_patient, questions))))


@dataclass(frozen=True)
class HeldOut:
    questions: list[Question]
    """Those that a run asks."""
    counts: dict[str, int] = field(default_factory=dict)
    """For metrics.json."""
    notes: list[str] = field(default_factory=list)


def hold_out(
    tuned_on: TunedOn,
    questions: Sequence[Question],
    view: View,
    keep: bool = False,
    own_paths: Mapping[str, Sequence[str]] | None = None,
) -> HeldOut:
    """The questions that the prompts were not tuned on. With `keep`, all, and the others are only counted.

    `own_paths` has, by id, the images of questions that are shown others.
    """
    if not tuned_on:
        return HeldOut(list(questions))
    was_seen = cache(lambda path: bool(_hashes(path, view) & tuned_on.images))
    seen = {own.id: set(filter(was_seen, (own_paths or {}).get(own.id, own.paths))) for own in questions}
    unseen = [own for own in questions if not seen[own.id] and _patient(own) not in tuned_on.patients]
    overlap = len(questions) - len(unseen)
    counts = {
        "overlap_images": len(set[str]().union(*seen.values())),
        "overlap_questions": overlap,
        "overlap_left_out": 0 if keep else overlap,
    }
    found = f"The prompts were tuned on the images or patients of {overlap:,} of these {len(questions):,} questions"
    if keep:
        return HeldOut(list(questions), counts, [f"{found}, so this run is no test of them."] * bool(overlap))
    if not unseen:
        raise UserError(f"{found}. Test on others, or set keep_tuned_on=true for a score that is marked as no test.")
    return HeldOut(unseen, counts, [f"{found}. Those are left out."] * bool(overlap))


def _patient(question: Question) -> str | None:
    return question.patient and hashlib.sha256(cluster_key(question.patient).encode()).hexdigest()


def _hashes(path: str, view: View) -> set[str]:
    try:
        return {load_scan(path, view).details["sha256"], source_digest(path)}
    except UserError:
        return set()  # Its questions fail by themselves.
