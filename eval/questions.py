"""A question. This type alone lists its fields: the record, the export and the report take them from here."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from backends.identity import hashed_fields

_ALWAYS_STORED = ("id", "image", "question", "reference", "context", "closed", "extra", "path", "shown")
_ALWAYS_ASKED = ("id", "image", "question", "reference", "context")
_NOTES = (
    "closed",
    "extra",
    "alternatives",
    "patient",
    "cluster",
    "clustered_by",
    "reference",
    "typed_reference",
    "finding",
    "grades",
)
"""No model sees these, so they may be edited between two starts of a run."""
_WHEREABOUTS = ("path", "more_paths", "mask_path", "shown")
"""Where the pixels are, which says nothing about the question."""


@dataclass(frozen=True, slots=True)
class Question:
    id: str
    image: str
    """The image's name in the dataset. Questions that share it form a cluster."""
    path: str
    """The file that the model is shown."""
    question: str
    reference: str | None = None
    context: str = ""
    closed: bool = False
    extra: dict[str, str] = field(default_factory=dict)
    """Further columns, for breakdowns."""
    shown: str | None = None
    """The name of the image in `path`, where `dataset.swap_images` made it another."""
    options: dict[str, str] = field(default_factory=dict)
    """Texts by capital letter, for multiple choice. The reference is then the right option's text."""
    alternatives: tuple[str, ...] = ()
    """Further references, each of which is right alone."""
    more_images: tuple[str, ...] = ()
    """The names of the images after the first, in the order shown."""
    more_paths: tuple[str, ...] = ()
    cluster: str | None = None
    """Its patient, or its value in the column `dataset.cluster`. It groups questions in place of the image."""
    clustered_by: str | None = None
    """What `cluster` is: "patient", or the heading in `dataset.cluster`."""
    patient: str | None = None
    """From a column, or from its DICOM file."""
    typed_reference: str | None = None
    """The file's own spelling, such as TRUE, of a reference that was read as yes or no."""
    mask: str | None = None
    """The name of the file that marks a region of the first image."""
    mask_path: str | None = None
    finding: str | None = None
    """What a label sheet's question asks about."""
    grades: tuple[str, ...] = ()
    """Its options from the lowest up, where they have an order."""

    @property
    def images(self) -> tuple[str, ...]:
        return self.image, *self.more_images

    @property
    def paths(self) -> tuple[str, ...]:
        return self.path, *self.more_paths

    @property
    def references(self) -> tuple[str, ...]:
        return () if self.reference is None else (self.reference, *self.alternatives)

    @property
    def right_letters(self) -> set[str]:
        return {letter for letter, text in self.options.items() if text in self.references}

    @property
    def related(self) -> tuple[str, ...]:
        """What a solved case must not share with it, besides the pixels that are shown."""
        groups = {"patient": self.patient, "cluster": self.cluster}
        keys = [f"{kind} {cluster_key(value)}" for kind, value in groups.items() if value]
        return (*keys, *[f"image {self.image}"] * bool(self.shown))

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> Self:
        """The question in a line of answers.jsonl."""
        stored = {name: record[name] for name in cls.__dataclass_fields__ if name in record}
        values: dict[str, Any] = {name: tuple(own) if isinstance(own, list) else own for name, own in stored.items()}
        return cls(**values)

    def record(self) -> dict[str, Any]:
        """Its part of a line of answers.jsonl."""
        stored = hashed_fields(self, _ALWAYS_STORED)
        return {name: list(value) if isinstance(value, tuple) else value for name, value in stored.items()}

    def inputs(self) -> dict[str, Any]:
        """What a method is given besides the image. Never the reference."""
        further = {"options": self.options, "related": self.related}
        return {"question": self.question, "context": self.context} | {key: own for key, own in further.items() if own}

    def columns(self) -> dict[str, Any]:
        """What a person is shown of it, as flat cells. `extra` is apart, since its names are the user's."""
        cells = {name: getattr(self, name) for name in ("id", "image", "question", "context", "reference")}
        further = {
            "image": " | ".join(self.images),
            "options": "\n".join(f"{letter}. {text}" for letter, text in self.options.items()),
            "alternatives": " | ".join(self.alternatives),
            "finding": self.finding,
            "mask": self.mask,
        }
        return cells | {name: text for name, text in further.items() if text}

    def notes(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _NOTES}

    def essence(self) -> list[Any]:
        """What must stay the same for a run to resume."""
        later = hashed_fields(self, never=(*_ALWAYS_ASKED, *_NOTES, *_WHEREABOUTS))
        asked = [self.id, self.image, self.question, self.typed_reference or self.reference, self.context]
        return asked + [later] * bool(later)


def cluster_key(value: str) -> str:
    """What two spellings of one group share, also between files: P1 and p1, or 7 and 7.0."""
    return re.sub(r"^(\d+)\.0$", r"\1", " ".join(value.casefold().split()))


def essences(questions: Iterable[Question]) -> list[list[Any]]:
    return [question.essence() for question in questions]
