"""How large a study must be to show a difference between two runs, with 80% power at the 5% level."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import NormalDist

from eval.questions import Question

_ERRORS = NormalDist().inv_cdf(0.975) + NormalDist().inv_cdf(0.8)
"""The standard errors that the difference must amount to."""
_DISAGREEMENT = 0.3
"""Assumed before any pilot: the share of questions that just one of two runs gets right."""


def patients_needed(variance: float, difference: float) -> int:
    """`variance` is that of the difference in a study of one patient."""
    return math.ceil(variance * (_ERRORS / difference) ** 2)


def detectable(questions: Sequence[Question] | int) -> str:
    """For a dry run. Takes the questions, or their number. Empty if none has a reference."""
    if isinstance(questions, int):
        return _sentence(f"{_points([1] * questions)} in accuracy, or more where questions share an image")
    if not (scored := [question for question in questions if question.references]):
        return ""
    text = f"{_points(_group_sizes(scored))} in accuracy"
    if positives := Counter(own.finding for own in scored if own.finding and own.reference == "yes"):
        rarest = min(positives, key=positives.__getitem__)
        sizes = _group_sizes([own for own in scored if own.finding == rarest and own.reference == "yes"])
        text += f", and {_points(sizes)} in sensitivity for {rarest} ({positives[rarest]:,} positive)"
    return _sentence(text)


def _sentence(text: str) -> str:
    return (
        f"The smallest difference between two runs that this size can show: {text}. That is with 80% power, if they "
        f"disagree on {_DISAGREEMENT:.0%} of the questions."
    )


def _group_sizes(questions: Sequence[Question]) -> list[int]:
    return list(Counter(own.cluster or own.image or own.id for own in questions).values())


def _points(sizes: Sequence[int]) -> str:
    """From where a group's questions are independent to where they are all alike."""
    counts = sum(sizes), sum(sizes) ** 2 / sum(size**2 for size in sizes)
    ends = (f"{min(100 * _ERRORS * math.sqrt(_DISAGREEMENT / count), 100):.1f}" for count in counts)
    return f"{' to '.join(dict.fromkeys(ends))} points"
