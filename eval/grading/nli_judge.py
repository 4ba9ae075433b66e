"""The judge that needs no key: entailment in both directions, mapped to the four grades."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from backends.prompting.parsing import is_refusal
from eval.grading.metrics import closed_is_right, is_yes_or_no, words

RULES_VERSION = 1
"""Part of the judge's identity. Raise it with any change here, so that old grades are not mixed with new."""

Entailment = Callable[[list[tuple[str, str]]], list[float]]

_FILLER = set(
    (
        "is are was were be this that these it its in on of to for and by with at as image picture shown shows show "
        "seen here there what which answer question"
    ).split()
)
_OPPOSITES = ({"left", "right"}, {"upper", "lower"}, {"anterior", "posterior"}, {"t1", "t2"})
_GUESS_BREAK = re.compile(r",?\s+or\s+|\s*,\s+", re.IGNORECASE)
_MOST_GUESSES = 6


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

    def grade(self, covers: float, follows: float) -> int:
        """The grade under these thresholds."""
        if self.settled:
            return self.settled
        grade = 4 if self.covers >= covers else 3 if self.follows >= follows and self.shares_words else 1
        return min(grade, 2) if self.hedged else grade


def weigh(items: Sequence[tuple[str, str, str]], entailment: Entailment) -> list[Evidence]:
    """Evidence for each (question, reference, answer)."""
    settled = [_settled(*item) for item in items]
    pairs = [[] if grade else _pairs(*item) for item, grade in zip(items, settled, strict=True)]
    probabilities = iter(entailment([pair for own in pairs for pair in own]))
    evidence = []
    for item, grade, own in zip(items, settled, pairs, strict=True):
        found = [next(probabilities) for _ in own]
        evidence.append(
            Evidence(grade)
            if grade
            else Evidence(None, max(found[::2]), max(found[1::2]), len(own) > 2, _shares_words(*item))
        )
    return evidence


def _shares_words(question: str, reference: str, answer: str) -> bool:
    asked, wanted, given = (
        {word.removesuffix("s") for word in words(text) if word not in _FILLER}
        for text in (question, reference, answer)
    )
    return bool((wanted - asked or wanted) & given)


def _settled(question: str, reference: str, answer: str) -> int | None:
    asked, wanted, given = set(words(question)), set(words(reference)), set(words(answer))
    if not given or is_refusal(answer):
        return 1
    if wanted == given:
        return 4
    if is_yes_or_no(reference) and given & {"yes", "no"}:
        return 4 if closed_is_right(question, reference, answer) else 2 if {"yes", "no"} <= given else 1
    if not is_yes_or_no(reference) and given <= asked | _FILLER and not given & (wanted - _FILLER):
        return 1  # The question restated. It follows from any reference, so entailment would call it a partial answer.
    # The model is nearly blind to a swapped side or number in a sentence that otherwise matches.
    numbers = {word for word in wanted | given if word.replace(".", "").isdigit()}
    for rivals in (*_OPPOSITES, numbers):
        if wanted & rivals and (given - asked) & rivals and not wanted & given & rivals:
            return 1
    return None


def _pairs(question: str, reference: str, answer: str) -> list[tuple[str, str]]:
    """Both directions for the answer or, if it offers several guesses, for each."""
    hedged = "or" in words(answer) and "or" not in words(reference)
    guesses = [guess for guess in _GUESS_BREAK.split(answer) if words(guess)][:_MOST_GUESSES] if hedged else []
    truth = _statement(question, reference)
    claims = [_statement(question, guess) for guess in guesses or [answer]]
    return [pair for claim in claims for pair in ((claim, truth), (truth, claim))]


def _statement(question: str, answer: str) -> str:
    return f"{question[:400].strip()} {answer.strip().rstrip('.')}."
