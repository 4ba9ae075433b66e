"""The vote of near cases, and what "near" and "agree" mean in an archive."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from backends.prompting.words import words

_SOFTNESS = 0.05
"""A case that is this much less near has 1/e of the weight."""
_SHARES = (0.9, 0.8, 0.7, 0.6, 0.5)


@dataclass(frozen=True)
class Vote:
    answer: str
    share: float
    """Of the weight of all that voted."""
    nearness: float
    """Of the nearest case that gave this answer."""

    @classmethod
    def of(cls, answers: Sequence[tuple[str, float]]) -> Self:
        """From answers with their cases' nearness, the nearest first. Equal meanings count together."""
        groups: dict[frozenset[str], list[tuple[str, float]]] = defaultdict(list)
        for answer, nearness in answers:
            groups[frozenset(words(answer))].append((answer, nearness))

        def weight(group: Sequence[tuple[str, float]]) -> float:
            return sum(math.exp((nearness - answers[0][1]) / _SOFTNESS) for _, nearness in group)

        winners = max(groups.values(), key=weight)
        return cls(winners[0][0], weight(winners) / weight(answers), winners[0][1])


@dataclass(frozen=True)
class Agreement:
    """A vote stands if it has more than `share`, from a case that is at least this near."""

    share: float
    nearness: float

    def __str__(self) -> str:
        return f"with over {self.share:.0%} of the weight, from {self.nearness:.2f}"


@dataclass(frozen=True)
class Thresholds:
    near: float
    """A case that is less near than this is no evidence."""
    open: Agreement
    yes_or_no: Agreement
    """Apart, since such votes are often right by chance, and would vouch for the others."""

    def lets_stand(self, vote: Vote) -> bool:
        needed = self.yes_or_no if is_yes_or_no(vote.answer) else self.open
        return vote.share > needed.share and vote.nearness >= needed.nearness

    @classmethod
    def choose(cls, trials: Sequence[tuple[Vote, str]], bar: float) -> Self:
        """From votes on the archive's own cases, each with its reference.

        A case is near if it is about as near as the archive's own cases find one. Votes stand where, summed over
        the trials, they gain most on models that know the answer to the share `bar` of questions.
        """
        near = float(np.quantile([vote.nearness for vote, _ in trials], 0.05)) - 2 * _SOFTNESS
        closed = [trial for trial in trials if is_yes_or_no(trial[0].answer)]
        others = [trial for trial in trials if not is_yes_or_no(trial[0].answer)]
        return cls(
            near, _most_gainful(others or closed, bar, near), _most_gainful(closed or others, (1 + bar) / 2, near)
        )


def _most_gainful(trials: Sequence[tuple[Vote, str]], bar: float, near: float) -> Agreement:
    ranked = sorted(trials, key=lambda trial: -trial[0].nearness)
    nearness, shares = (np.array([getattr(vote, name) for vote, _ in ranked]) for name in ("nearness", "share"))
    gains = np.array([_overlap(vote.answer, reference) - bar for vote, reference in ranked])
    # Where no rule gains, only what is nearer than all that failed may stand.
    best, most = Agreement(_SHARES[0], float(nearness[0]) + _SOFTNESS), 0.0
    ends_a_tie = np.append(nearness[1:] < nearness[:-1], True) & (nearness >= near)
    for share in _SHARES:
        totals = np.where(ends_a_tie, np.cumsum(gains * (shares > share)), -np.inf)
        last = len(totals) - 1 - int(np.argmax(totals[::-1]))
        if totals[last] > most + 1e-9:
            below = float(nearness[last + 1]) if last + 1 < len(nearness) else -math.inf
            best, most = Agreement(share, max(near, (float(nearness[last]) + below) / 2)), totals[last]
    return best


def is_yes_or_no(answer: str) -> bool:
    return words(answer) in (["yes"], ["no"])


def _overlap(answer: str, reference: str) -> float:
    """F1 of the words."""
    given, wanted = set(words(answer)), set(words(reference))
    return 2 * len(given & wanted) / max(len(given) + len(wanted), 1)
