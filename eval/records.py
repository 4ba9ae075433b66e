"""What a run reads and writes."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NotRequired, Protocol, TypedDict

from eval.questions import Question as Question

Record = dict[str, Any]
"""Any JSON object. The stored kinds have types of their own below, and docs/runs.md explains their keys."""
Settings = dict[str, Any]
"""A command's resolved settings, as run.json stores them. `eval.config.Config` is their typed form."""


class StepRecord(TypedDict):
    """A stored `backends.steps.Step`."""

    stage: str
    specialist: str | None
    role: str
    prompt: str
    reply: str
    input_tokens: int
    output_tokens: int
    seconds: float
    cached: bool
    truncated: bool
    shortened: bool
    outcome: str
    cost: float | None
    started: float
    confidence: float | None
    note: str | None
    sampled: NotRequired[bool]


class Result(TypedDict):
    """A line of answers.jsonl. It also holds its question's fields, which `Question.of` reads."""

    id: str
    answer: str
    rationale: str
    error: str | None
    confidence: float | None
    scan: dict[str, Any] | None
    seconds: float
    steps: list[StepRecord]
    more_scans: NotRequired[list[dict[str, Any]]]
    """As `scan`, for each of `Question.more_paths`."""
    cases: NotRequired[list["CitedCase"]]
    cases_left_out: NotRequired[list[str]]
    """The ids of solved cases that were not used, being on the same pixels or of the same cluster."""


class CitedCase(TypedDict):
    """A solved case that an answer rests on."""

    id: str
    image: str
    path: str
    question: str
    answer: str
    nearness: float


class Grade(TypedDict):
    """A line of grades.jsonl."""

    key: str
    grade: int | None
    reply: str
    cost: float | None


class Score(TypedDict):
    """A line of scores.jsonl."""

    id: str
    grade: int | None
    accuracy: float | None
    paper_recall: float | None
    paper_recall_floor: float | None
    recall: float | None
    f1: float | None
    exact: float | None
    answer_words: int
    closed_accuracy: NotRequired[float]
    verdict: NotRequired[str]
    scored_answer: NotRequired[str]
    unparsed: NotRequired[bool]
    choice: NotRequired[str | None]
    choice_accuracy: NotRequired[float]
    choice_chance: NotRequired[float]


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
    label: str | None = None
    """The method's name, where that is not the `method` that was chosen."""
    depends: dict[str, Any] = field(default_factory=dict)
    """What else decides the answers."""
    code: dict[str, str] = field(default_factory=dict)
    """Hashes of a user's own code, by name."""
    cases: str | None = None
    """The name of the solved cases that the method is handed."""


def fingerprint(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def flattened(value: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under dotted names."""
    flat = {}
    for key, item in value.items():
        flat.update(flattened(item, f"{prefix}{key}.") if isinstance(item, Mapping) else {f"{prefix}{key}": item})
    return flat
