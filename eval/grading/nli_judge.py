"""The judge that needs no key: what the words leave open is decided by entailment."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from eval.grading import closed, word_rules

RULES_VERSION = 2
"""Part of the judge's identity. Raise it with any change to the rules, so that old grades are not mixed with new."""

Entailment = Callable[[list[tuple[str, str]]], list[float]]

_OPENING = re.compile(r"\A(?:(is|are|was|were) (there|this|it|these)|is|are|was|were|does|do|can) ", re.IGNORECASE)
_ENGLISH = re.compile("[A-Za-z0-9]")
_WITHOUT_SHARED_TERMS = 2
"""An answer that has no term of the reference needs this many times the probability `covers`."""
_FOR_A_PART = 1 / 6
"""One that has some is partly right at this share of it. Wrong answers get next to none."""


@dataclass(frozen=True)
class Evidence:
    """What decides a grade."""

    settled: int | None = None
    """The grade, where the words alone decide it."""
    covers: float = 0.0
    """The probability that the answer entails the reference."""
    follows: float = 0.0
    """The probability that the reference entails the answer."""
    hedged: bool = False
    shares_words: bool = False
    """Without a word of the reference, an answer that follows from it is merely vague, such as "a disease"."""
    unreadable: bool = False

    def grade(self, covers: float, follows: float) -> int:
        """The grade under these thresholds."""
        if self.settled:
            return self.settled
        if self.shares_words:
            partly = self.follows >= follows or self.covers >= covers * _FOR_A_PART
            grade = 4 if self.covers >= covers else 3 if partly else 1
        else:
            grade = 4 if self.covers >= min(covers * _WITHOUT_SHARED_TERMS, (1 + covers) / 2) else 1
        return min(grade, 2) if self.hedged else grade


def weigh(items: Sequence[tuple[str, str, str]], entailment: Entailment) -> list[Evidence]:
    """Evidence for each (question, reference, answer)."""
    readings = [word_rules.read(*item) for item in items]
    pairs = [_pairs(*item, reading) for item, reading in zip(items, readings, strict=True)]
    probabilities = iter(entailment([pair for own in pairs for pair in own]))
    evidence = []
    for (_, reference, answer), reading, own in zip(items, readings, pairs, strict=True):
        first, second, *_ = *(next(probabilities) for _ in own), 0.0, 0.0
        if not own:
            evidence.append(
                Evidence(reading.settled or 1, unreadable=not reading.settled and not in_one_script(reference, answer))
            )
        elif closed.polarity(reference) is not None:
            evidence.append(Evidence(covers=max(first - second, 0.0)))
        else:
            evidence.append(Evidence(None, first, second, reading.hedged, reading.shares))
    return evidence


def in_one_script(reference: str, answer: str) -> bool:
    """Otherwise the words cannot match, and the model, which reads only English, cannot say either."""
    return bool(_ENGLISH.search(reference)) == bool(_ENGLISH.search(answer))


def _pairs(question: str, reference: str, answer: str, reading: word_rules.Reading) -> list[tuple[str, str]]:
    """Premises and hypotheses. None if the words have settled it, or are not English, which is all the model reads."""
    if reading.settled or not all(_ENGLISH.search(own) for own in (reference, answer)):
        return []
    if (wanted := closed.polarity(reference)) is not None:
        claim = _OPENING.sub(_as_claim, question[:400].strip(" ?"))
        return [(answer, f"It is {'true' if holds else 'not true'} that {claim}.") for holds in (wanted, not wanted)]
    truth, claim = (f"{question[:400].strip()} {own.strip().rstrip('.')}." for own in (reference, answer))
    return [(claim, truth)] + [(truth, claim)] * reading.shares


def _as_claim(opening: re.Match[str]) -> str:
    """From "Is there" to "there is"."""
    return f"{opening[2]} {opening[1].lower()} " if opening[1] else ""
