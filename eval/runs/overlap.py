"""What compiled prompts were tuned on, so that a test can leave it out."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Self

from PIL import Image

from backends.errors import UserError
from backends.imaging.images import Scan, View, render_slices, source_digest
from eval.files import write_json
from eval.near_copies import Sketches, sketches
from eval.questions import Question, cluster_key

_BESIDE = ("patients", "sketches")
"""Each has a file apart from prompts.json, which is made to be shared. The hash of a short id can be reversed by trying
all, and a sketch shows an image's outline."""


@dataclass(frozen=True)
class TunedOn:
    """Empty, and false, for prompts that were not compiled."""

    images: frozenset[str] = frozenset()
    """Hashes of each image's file and of its pixels, so that no other name, format or window hides it."""
    patients: frozenset[str] = frozenset()
    """Hashes of their ids."""
    sketches: frozenset[str] = frozenset()
    """By which near copies of the images are found."""
    tuning: dict[str, Any] = field(default_factory=dict, compare=False)
    """`optimizer`, `seed`, and `settings`, a hash that compilations share if they differ in their seed alone."""

    def __bool__(self) -> bool:
        return bool(self.images)

    @classmethod
    def read(cls, file: Path, content: Mapping[str, Any]) -> Self:
        """`content` is that of `file`, a prompts.json."""
        files = {name: file.with_name(f"{name}.json") for name in _BESIDE}
        return cls(
            frozenset(content["tuned_on"]["images"]),
            **{name: frozenset(json.loads(own.read_bytes())) for name, own in files.items() if own.exists()},
            tuning={name: content.get(name) for name in ("optimizer", "seed", "settings")},
        )

    def write(self, file: Path) -> dict[str, list[str]]:
        """Writes what belongs beside `file`, and returns what belongs in it."""
        for name in _BESIDE:
            write_json(file.with_name(f"{name}.json"), sorted(getattr(self, name)))
        return {"images": sorted(self.images)}

    def including(self, questions: Sequence[Question], view: View) -> "TunedOn":
        images, sketched = set(self.images), set(self.sketches)
        for path in {path for question in questions for path in question.paths}:
            hashes, pictures = _read(path, view)
            images |= hashes
            sketched |= sketches(pictures)
        patients = self.patients.union(filter(None, map(_patient, questions)))
        return TunedOn(frozenset(images), patients, frozenset(sketched))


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
    originals = Sketches(tuned_on.sketches)

    @cache
    def likeness(path: str) -> str | None:
        hashes, pictures = _read(path, view)
        return "same" if hashes & tuned_on.images else "near" if originals.matching(pictures) else None

    seen = {own.id: set(filter(likeness, (own_paths or {}).get(own.id, own.paths))) for own in questions}
    unseen = [own for own in questions if not seen[own.id] and _patient(own) not in tuned_on.patients]
    overlap, images = len(questions) - len(unseen), set[str]().union(*seen.values())
    near = sum(likeness(path) == "near" for path in images)
    counts = {
        "overlap_images": len(images),
        "overlap_near_copies": near,
        "overlap_questions": overlap,
        "overlap_left_out": 0 if keep else overlap,
    }
    found = f"The prompts were tuned on the images or patients of {overlap:,} of these {len(questions):,} questions"
    found += f" (with {near:,} near copies of an image)" * bool(near)
    if keep:
        return HeldOut(list(questions), counts, [f"{found}, so this run is no test of them."] * bool(overlap))
    if not unseen:
        raise UserError(f"{found}. Test on others, or set keep_tuned_on=true for a score that is marked as no test.")
    return HeldOut(unseen, counts, [f"{found}. Those are left out."] * bool(overlap))


def _patient(question: Question) -> str | None:
    return question.patient and hashlib.sha256(cluster_key(question.patient).encode()).hexdigest()


def _read(path: str, view: View) -> tuple[set[str], list[Image.Image]]:
    """An image's hashes and pictures."""
    try:
        pictures, details = render_slices(path, view)
        return {Scan.of(pictures, details).details["sha256"], source_digest(path)}, pictures
    except UserError:
        return set(), []  # Its questions fail by themselves.
