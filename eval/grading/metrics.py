"""The metrics. scores.jsonl, metrics.json, tables, the report, MLflow and the optimizers all list `METRICS`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from backends.prompting.words import words
from eval.grading.answer import Answer, needs_judge
from eval.grading.closed import polarity
from eval.grading.overlap import paper_recall
from eval.questions import Question

_MOST_DOUBT = 1.0
"""A mean is withheld if unjudged answers could move it by more points than this."""


@dataclass(frozen=True)
class Metric:
    name: str
    label: str
    """As a paper would head its column."""
    function: Callable[[Answer], float | None]
    applies: Callable[[Question], bool] = lambda question: True
    """Asked only of questions with a reference."""
    suits: Callable[[Sequence[Question]], bool] = lambda questions: True
    """Whether its mean over these questions is worth reporting."""
    higher_is_better: bool = True
    bounds: tuple[float, float] | None = (0.0, 100.0)
    needs_judge: bool = False
    """It may lack a value where the judge gave no grade."""
    floor: "Metric | None" = None
    """What it gives to no knowledge at all, which is always shown beside it."""
    source: Mapping[str, Any] | None = field(default=None, compare=False)
    """Of a user's own: its `target` and the hash of its `code`."""

    def covers(self, question: Question) -> bool:
        return question.reference is not None and self.applies(question)

    def score(self, answer: Answer) -> float | None:
        """None where it does not apply, or the judge gave no grade."""
        return self.function(answer) if self.covers(answer.question) else None

    def record(self) -> dict[str, Any]:
        """What run.json keeps of a user's own."""
        return {name: getattr(self, name) for name in ("name", "label", "higher_is_better", "bounds", "source")}


def is_settled(value: float, limits: tuple[float, float]) -> bool:
    return max(value - limits[0], limits[1] - value) <= _MOST_DOUBT + 1e-9


def is_yes_or_no(reference: str | None) -> bool:
    return words(reference or "") in (["yes"], ["no"], ["是"], ["不是"], ["否"])


def kind_of(question: Question) -> str:
    return "choice" if question.options else "closed" if question.closed else "open"


def _right(answer: Answer) -> float | None:
    return None if answer.right is None else 100.0 * answer.right


def _token_recall(question: Question, text: str) -> float:
    return max(paper_recall(reference, text) for reference in question.references)


def _truth(question: Question) -> bool | None:
    return polarity(question.reference or "") if kind_of(question) == "closed" else None


def _are_findings(questions: Sequence[Question]) -> bool:
    return all(question.finding or _truth(question) is not None for question in questions)


_share_right = partial(Metric, function=_right, needs_judge=True)
_CHANCE = Metric(
    "choice_chance",
    "a random choice (chance)",
    lambda answer: 100 * len(answer.question.right_letters) / len(answer.question.options),
    lambda question: bool(question.options),
)
_FLOOR = Metric("paper_recall_floor", "an empty answer (the floor)", lambda answer: _token_recall(answer.question, ""))
METRICS = {
    metric.name: metric
    for metric in (
        Metric(
            "accuracy", "Accuracy", lambda own: own.grade and 100 * (own.grade - 1) / 3, needs_judge, needs_judge=True
        ),
        Metric("choice_accuracy", "Choice accuracy", _right, _CHANCE.applies, floor=_CHANCE),
        _share_right("closed_accuracy", "Closed accuracy", applies=lambda question: kind_of(question) == "closed"),
        _share_right("overall_accuracy", "Overall accuracy", suits=lambda asked: len(set(map(kind_of, asked))) > 1),
        _share_right("sensitivity", "Sensitivity", applies=lambda own: _truth(own) is True, suits=_are_findings),
        _share_right("specificity", "Specificity", applies=lambda own: _truth(own) is False, suits=_are_findings),
        Metric("paper_recall", "Token recall", lambda own: _token_recall(own.question, own.content), floor=_FLOOR),
        Metric("recall", "Word recall", lambda answer: answer.overlap["recall"]),
        Metric("f1", "F1", lambda answer: answer.overlap["f1"]),
        Metric("exact", "Exact match", lambda answer: answer.overlap["exact"]),
    )
}


def metrics_of(manifest: Mapping[str, Any]) -> dict[str, Metric]:
    """Ours, and those of a run's own as its run.json describes them. No code of the user's is imported."""
    own = ({**it, "bounds": it["bounds"] and tuple(it["bounds"])} for it in manifest.get("metrics", ()))
    return METRICS | {it["name"]: Metric(function=lambda _: None, **it) for it in own}


def suited(metrics: Mapping[str, Metric], questions: Sequence[Question]) -> list[Metric]:
    """Those that are reported for these questions, each followed by its floor."""
    scored = [question for question in questions if question.references]
    chosen = (metric for metric in metrics.values() if metric.suits(scored) and any(map(metric.applies, scored)))
    return [own for metric in chosen for own in (metric, metric.floor) if own]


def leading(questions: Sequence[Question], judged: bool) -> list[Metric]:
    """The metrics that say most about these questions. The first covers them all."""
    kinds = {kind_of(question) for question in questions if question.references}
    if kinds == {"choice"}:
        names = ["choice_accuracy"]
    elif kinds == {"closed"}:
        names = ["closed_accuracy", "sensitivity", "specificity"]
    elif "choice" in kinds:
        names = ["overall_accuracy", "sensitivity", "specificity", "choice_accuracy"]
    elif "closed" in kinds:
        names = ["accuracy" if judged else "overall_accuracy", "closed_accuracy", "paper_recall"]
    else:
        names = ["accuracy" if judged else "f1", "paper_recall"]
    offered = suited(METRICS, questions)
    return [METRICS[name] for name in names if name == names[0] or METRICS[name] in offered]
