"""Votes among answers, in which equal meanings count together."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence

import dspy

from backends.errors import CallFailed
from backends.prompting.answers import find_answer
from backends.prompting.choices import read_choice
from backends.prompting.parsing import is_refusal
from backends.prompting.sampling import sample
from backends.prompting.words import words
from backends.steps import side_by_side
from programs.query import Query

_FRAME = frozenset(
    words(
        "it is are was be this that these there its of in on image picture scan shows shown showing appears seems to "
        "depicts seen visible here answer I think believe likely most probably"
    )
)
"""Words with which a model wraps its answer into a sentence."""
_NEGATIONS = {"no", "not", "without", "none"}


def meaning(answer: str, query: Query) -> Hashable:
    """Equal for "The largest organ is the liver." and "liver". None for a reply that gives no answer."""
    if query.options:
        return read_choice(answer, query.options)
    said = words(find_answer(answer))
    if not said or is_refusal(answer):
        return None
    question = words(query.text)
    if said[0] in ("yes", "no") and (len(said) == 1 or find_answer(answer)[len(said[0]) :].lstrip()[:1] in ",.!;:-—"):
        return (said[0],)
    content = [word for word in said if word not in _FRAME] or said
    # What the question said is no part of the answer, unless the question offers the answer itself.
    if "or" in question:
        return tuple(content)
    return tuple([word for word in content if word not in question or word in _NEGATIONS] or content)


def draw_samples(
    ask: Callable[[int], dspy.Prediction], count: int, temperature: float | None, may_fail: bool = False
) -> dict[int, dspy.Prediction]:
    """Independent samples by their number. One that fails is left out. If all do, that raises unless `may_fail`."""

    def draw(number: int) -> dspy.Prediction | CallFailed:
        try:
            with sample(number, temperature):
                return ask(number)
        except CallFailed as failure:
            if failure.outcome == "error":
                raise  # The provider's fault and not the sample's, so the question is tried again.
            return failure

    outcomes = side_by_side(draw, range(count))
    if not may_fail and all(isinstance(outcome, CallFailed) for outcome in outcomes):
        raise outcomes[0]
    return {number: own for number, own in enumerate(outcomes) if not isinstance(own, CallFailed)}


def commonest(predictions: Sequence[dspy.Prediction], query: Query, asked_for: int) -> dspy.Prediction:
    """The first prediction of the commonest meaning, with its share of the votes as `confidence`."""
    meanings = [meaning(prediction.answer, query) for prediction in predictions]
    winner, votes = (Counter(own for own in meanings if own is not None).most_common(1) or [(None, 0)])[0]
    chosen = predictions[meanings.index(winner)]
    tally = f"{votes} of {asked_for} answers agree: {' | '.join(prediction.answer for prediction in predictions)}"
    rationale = "\n".join(filter(None, [chosen.get("rationale"), tally]))
    voted = {"confidence": votes / asked_for, "probability": None, "confidence_from": "samples"}
    return dspy.Prediction(**{**dict(chosen.items()), "rationale": rationale, **voted})
