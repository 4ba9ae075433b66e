"""What a run reads and writes."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict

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
    paid: NotRequired[float | None]
    cache_keys: NotRequired[list[str]]
    sampled: NotRequired[bool]
    unfinished: NotRequired[bool]
    probability: NotRequired[float | None]
    model: NotRequired[str | None]
    fingerprint: NotRequired[str | None]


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
    probability: NotRequired[float]
    """Of yes."""
    confidence_from: NotRequired[str]
    outputs: NotRequired[dict[str, Any]]
    """What the method returned besides."""
    files: NotRequired[dict[str, str]]
    """The SHA-256 of each file that a user's method read while it answered."""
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
    """A line of scores.jsonl. It also has each further metric that applies, under its name."""

    id: str
    grade: int | None
    accuracy: float | None
    paper_recall: float | None
    paper_recall_floor: float | None
    recall: float | None
    f1: float | None
    exact: float | None
    answer_words: int
    outcome: NotRequired[str]
    verdict: NotRequired[str]
    scored_answer: NotRequired[str]
    unparsed: NotRequired[bool]
    choice: NotRequired[str | None]


def fingerprint(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def flattened(value: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under dotted names."""
    flat = {}
    for key, item in value.items():
        flat.update(flattened(item, f"{prefix}{key}.") if isinstance(item, Mapping) else {f"{prefix}{key}": item})
    return flat
