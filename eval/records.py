"""What a run reads and writes."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

Record = dict[str, Any]
"""A line of answers.jsonl or scores.jsonl. docs/runs.md lists the keys."""
Settings = dict[str, Any]
"""A command's resolved Hydra settings."""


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


class Program(Protocol):
    """What `eval` needs of a method."""

    reads_context: bool

    def __call__(self, image: Any, question: str, context: str = "") -> Any: ...

    def roles(self) -> set[str]: ...

    def stages(self) -> Mapping[str, Any]: ...


@dataclass(frozen=True)
class Recipe:
    """How to make a run's program, and what to record of it."""

    build: Callable[[], Program]
    """Picklable, so that each Ray worker makes its own program."""
    options: dict[str, Any]
    variant: str
    prompts: dict[str, dict[str, Any]]
    """`instructions` and `demos`, by stage."""
    tuned_on: frozenset[str] = frozenset()
    notes: list[str] = field(default_factory=list)


def fingerprint(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def flattened(value: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under dotted names."""
    flat = {}
    for key, item in value.items():
        flat.update(flattened(item, f"{prefix}{key}.") if isinstance(item, Mapping) else {f"{prefix}{key}": item})
    return flat
