"""An answer's `confidence`, and for a yes or no the `probability` of yes. docs/confidence.md has the rules."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, get_args

import dspy

from backends.prompting.choices import read_choice
from backends.prompting.parsing import is_abstention, is_refusal
from backends.steps import Step
from eval.grading.closed import polarity, verdicts
from eval.grading.terms import terms
from programs.query import Query
from programs.voting import meaning

Origin = Literal["tokens", "samples", "method"]
OPEN_QUESTION = re.compile(r"\W*((in|on|at|from|of) )?(what|where|which|why|how|describe|name)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Confidence:
    confidence: float | None = None
    probability: float | None = None
    confidence_from: Origin | None = None


def stated_or_from_tokens(prediction: dspy.Prediction, query: Query, source: Step | None) -> Confidence:
    """The method's own figure, or else that of the step which gave the answer."""
    answer, stated, probability = prediction.answer, prediction.get("confidence"), prediction.get("probability")
    said = says_yes(answer, query)
    if stated is None and probability is not None:
        stated = 1 - probability if said is False else probability
    origin: Origin = own if (own := prediction.get("confidence_from")) in get_args(Origin) else "method"
    if stated is None:
        if source is None or source.confidence is None:
            return Confidence()
        stated, probability, origin = source.confidence, None if query.options else source.probability, "tokens"
        if probability is not None and (said is not None or not OPEN_QUESTION.match(query.text)):
            stated = 1 - probability if re.match(r"\W*no\b", answer, re.IGNORECASE) else probability
        else:
            probability = None if query.options else leaning(said, stated)
    if _declines(answer, query):
        return Confidence(0.0, None, origin)
    if probability is None and said is not None:
        probability = stated if said else 1 - stated
    return Confidence(stated, probability, origin)


def from_samples(answer: str, query: Query, sampled: Sequence[str], drawn: int) -> Confidence:
    """The share of the `drawn` samples that mean what the answer means. Those that failed are not in `sampled`."""
    if (own := _sense(answer, query)) is None:
        return Confidence(0.0, None, "samples")
    agreeing = sum(_sense(other, query) == own for other in sampled)
    votes = [vote for other in sampled if (vote := says_yes(other, query)) is not None]
    return Confidence(agreeing / drawn, fmean(votes) if votes and isinstance(own, bool) else None, "samples")


def says_yes(answer: str, query: Query) -> bool | None:
    """None unless the answer says yes or no to a question that asks for that."""
    if query.options:
        choice, offered = read_choice(answer, query.options), set(map(polarity, query.options.values()))
        return polarity(query.options[choice]) if choice and offered == {True, False} else None
    said = set() if OPEN_QUESTION.match(query.text) or is_abstention(answer) else verdicts(query.text, answer)
    return said.pop() if len(said) == 1 else None


def leaning(said: bool | None, confidence: float) -> float | None:
    """The probability of yes from a confidence that only ranks: at 0, yes and no are equally likely."""
    return None if said is None else 0.5 + confidence / 2 * (1 if said else -1)


def _declines(answer: str, query: Query) -> bool:
    return (is_abstention(answer) or is_refusal(answer)) and not (query.options and read_choice(answer, query.options))


def _sense(answer: str, query: Query) -> Hashable:
    if _declines(answer, query):
        return None
    if (said := says_yes(answer, query)) is not None:
        return said
    found = meaning(answer, query)
    return frozenset(terms(" ".join(found))) if isinstance(found, tuple) else found
