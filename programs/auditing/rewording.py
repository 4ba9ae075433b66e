"""Asks a question in other words: by rules that cannot change its meaning, or by the LLM."""

import logging
import re
from collections.abc import Iterable
from itertools import product

import dspy

from backends.errors import CallFailed
from backends.prompting.words import words
from backends.roles import LLM, Models
from eval.threads import concurrently
from programs.stage import Stage
from signatures.audit import RewordQuestion

logger = logging.getLogger(__name__)

_VERBS = "is|are|was|were|do|does|did|can|could|has|have|will|would|should"
_OPENINGS = (
    (r"what(?: is|'s| are) (?=(?:the|this|these)\b)", "Can you tell me "),
    (r"what (?=(?:is|are) \w+(?:ing|ed|wn|en)\b)", "What exactly "),
    (r"what (?:type|kind) of ", "Which sort of "),
    (rf"what (?!(?:{_VERBS})\b)", "Which "),
    (r"which (?!(?:of|one|is|are)\b)", "What "),
    (r"(?:is|are) there ", "Do you see "),
    (r"where ", "In which place "),
    (r"how many ", "What number of "),
    (rf"(what|which|how \w+|why|when|who|{_VERBS}) ", r"\1, in your view, "),
    (r"(?:name|identify|give) ", "State "),
    (r"describe ", "Give an account of "),
    (r"(?:based on|according to) ", "Going by "),
    (r"(?:in|on) (?=(?:the|this|these) )", "Within "),
)
_PAIRS = (
    *(("image", "picture"), ("images", "pictures"), ("shown", "displayed"), ("seen", "observed")),
    *(("largest", "biggest"), ("larger", "bigger"), ("located", "situated"), ("contain", "include")),
    *(("appear", "show up"), ("most likely", "most probable"), ("part of the body", "region of the body")),
)
_SYNONYMS = {one: other for pair in _PAIRS for one, other in (pair, pair[::-1])}
_SYNONYM = re.compile(
    r"\b(?:(?<=the )|(?<=this )|(?<=these ))(?:images?|pictures?)\b|\bappear(?= in\b)|(?<=the )most likely\b"
    r"|\b(?:shown|displayed|seen|observed|largest|biggest|larger|bigger|located|situated|contain|part of the body)\b"
)
_AGE = re.compile(r"\bAn? (\d+)[- ]years?[- ]old ")
_MUST_STAY = re.compile(r"\d+|\b(?:left|right|not|no|without|except)\b|[左右不没]", re.IGNORECASE)


def by_rules(text: str) -> str | None:
    """Another opening for its last sentence or a clause of that, and everyday words for others. None if none fits."""
    start = max((found.end() for found in re.finditer(r"[.!?]\s+(?=[A-Z])", text)), default=0)
    starts, reworded = [start, *(found.end() for found in re.compile(r"[:,]\s+").finditer(text, start))], text
    for at, (opening, other) in product(starts, _OPENINGS):
        if found := re.compile(opening, re.IGNORECASE).match(text, at):
            new = found.expand(other)
            reworded = text[:at] + (new if text[at].isupper() else new.lower()) + text[found.end() :]
            break
    reworded = _SYNONYM.sub(lambda found: _SYNONYMS[found[0]], _AGE.sub(r"At the age of \1, a ", reworded))
    return reworded if reworded != text else None


def by_llm(texts: Iterable[str], models: Models, concurrency: int) -> dict[str, str]:
    """Without the rewordings that are no question, are the same, or change a number, a side or a negation."""
    reword = Stage("reword", RewordQuestion, LLM)

    def attempt(text: str) -> tuple[str, str]:
        try:
            return text, reword(question=text).reworded.strip()
        except CallFailed:
            return text, ""

    with models.active(), dspy.context(trace=None):
        tried = dict(concurrently(attempt, set(texts), concurrency))
    kept = {text: other for text, other in tried.items() if _is_faithful(text, other)}
    if len(kept) < len(tried):
        logger.warning("The LLM gave no usable rewording of %d of %d questions.", len(tried) - len(kept), len(tried))
    return kept


def _is_faithful(text: str, other: str) -> bool:
    fixed = [sorted(_MUST_STAY.findall(own.lower())) for own in (text, other)]
    return other.endswith(("?", "？")) and words(text) != words(other) and fixed[0] == fixed[1]
