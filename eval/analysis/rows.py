"""The rows of a study and of a comparison. docs/comparing.md explains a comparison's keys to users."""

from typing import Any, NotRequired, TypedDict, cast

from eval.records import CitedCase, Score


class StudyRow(Score):
    """A question's result and score, with a tally in place of its steps. `Question.of` reads its question."""

    outcome: str  # type: ignore[misc]  # Stored scores may lack it, and `Run.open` fills it in.
    answer: str
    rationale: str
    error: str | None
    confidence: float | None
    confidence_from: NotRequired[str]
    scan: dict[str, Any] | None
    more_scans: NotRequired[list[dict[str, Any]]]
    cases: NotRequired[list[CitedCase]]
    specialists: list[str]
    calls: int
    input_tokens: int
    output_tokens: int
    cost: float | None


class Difference(TypedDict):
    """A run against a baseline, on the questions where both have a score."""

    baseline: str | None
    """None for the baseline itself."""
    n_paired: int | None
    paired_score: float | None
    paired_baseline: float | None
    delta: float | None
    delta_min: float | None
    delta_max: float | None
    low: float | None
    high: float | None
    low_corrected: float | None
    high_corrected: float | None
    p: float | None
    p_uncorrected: float | None
    comparisons: int


class Usage(TypedDict):
    """Counts of answers cover all repeats. Calls, tokens and cost are those of an average repeat."""

    n: int
    repeats: int
    n_failed: int
    n_refused: int
    n_abstained: int
    n_unjudged: int
    n_unparsed: int
    calls: float | None
    calls_per_question: float | None
    input_tokens: float | None
    output_tokens: float | None
    cost: float | None
    answer_words: float
    paper_recall_floor: float | None
    choice_chance: float | None


class Comparison(Difference, Usage):
    """A run's figures for one metric on one dataset."""

    run: str
    runs: NotRequired[str]
    """All the folders behind the row."""
    label: str
    method: str
    """The label without the model."""
    model: str
    dataset: str
    metric: str
    n_scored: int
    """The questions behind `score`."""
    score: float | None
    """None if unjudged answers could move it by more than a point."""
    score_sd: float | None
    """Over repeats or tuning seeds."""
    score_min: float | None
    score_max: float | None
    score_low: float | None
    score_high: float | None
    zero_shot: bool


def score_in(row: StudyRow, metric: str) -> float | None:
    return cast(float | None, row.get(metric))
