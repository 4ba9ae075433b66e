"""How sure a model was of its answer, by the probabilities of the answer's own tokens."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate
from statistics import fmean

from backends.calls import Token
from backends.prompting.answers import visible
from backends.prompting.choices import read_choice

TOP_LOGPROBS = 5
"""The most alternatives for a token that all providers give."""
_GOES_ON = re.compile(" [a-z]")


def tokens_of(answer: str, tokens: Sequence[Token]) -> list[Token]:
    """Those that spell the answer. The reasoning around it may hold the same words."""
    text = "".join(token.text for token in tokens)
    spelled = r"\s*".join(map(re.escape, answer.split()))
    found = list(re.finditer(rf"(?<![^\W_]){spelled}(?![^\W_])", text)) or list(re.finditer(spelled, text))
    labelled = [own for own in found if re.search(r"answer(?: is)?\W*\Z", text[: own.start()][-40:], re.IGNORECASE)]
    if not answer.strip() or not found:
        return []
    # An answer that opens the reply is often repeated in its explanation, where the model is all but certain of it.
    opening = [
        own
        for own in found
        if _word(visible(text[: own.end()])) == _word(answer) and not _GOES_ON.match(text, own.end())
    ]
    start, end = (labelled or opening or found)[-1].span()
    ends = accumulate(len(token.text) for token in tokens)
    return [token for token, stop in zip(tokens, ends, strict=True) if start < stop < end + len(token.text)]


def confidence_of(answer: str, tokens: Sequence[Token], options: Mapping[str, str]) -> float:
    """The chosen letter's share among the options' letters, or else the geometric mean over `tokens`."""
    letter = read_choice(answer, options) if options else None
    if chosen := next((token for token in tokens if _word(token.text) == letter), None):
        return _share(chosen, [own.lower() for own in options])
    return math.exp(min(0.0, fmean(token.logprob for token in tokens)))


def probability_of_yes(answer: str, tokens: Sequence[Token]) -> float | None:
    """The share of yes in yes and no, for an answer that opens with one of them."""
    first = next((token for token in tokens if _word(token.text)), None)
    said = re.match(r"\W*(yes|no)\b(?!-\w)", answer.lower())
    if first is None or said is None or _word(first.text).lower() != said[1]:
        return None
    share = _share(first, ("yes", "no"))
    return share if said[1] == "yes" else 1 - share


def _share(token: Token, rivals: Collection[str]) -> float:
    """Spellings of a word count together. A rival that is not among the likeliest gets the most that it can have."""
    listed = {text: math.exp(min(0.0, logprob)) for text, logprob in {**token.top, token.text: token.logprob}.items()}
    said = _word(token.text).lower()
    own = sum(chance for text, chance in listed.items() if _word(text).lower() == said)
    others = sum(chance for text, chance in listed.items() if _word(text).lower() in set(rivals) - {said})
    left = max(0.0, 1 - sum(listed.values()))
    others = others or (min(left, *listed.values()) if len(listed) > 1 else left)
    return own / (own + others) if own else 0.0


def _word(text: str) -> str:
    return re.sub(r"[\W_ĠĊ]", "", text)  # Some servers give a space and a line break as their tokenizer spells them.
