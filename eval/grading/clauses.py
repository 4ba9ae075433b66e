"""An answer as clauses, each with the terms that it affirms and those that it denies."""

import re
from dataclasses import dataclass

from backends.prompting.parsing import is_refusal
from eval.grading.terms import FILLER, terms

_SENTENCE_END = re.compile(r"(?<=[.!?;])\s+|[。；\n]+")
_CLAUSE_END = re.compile(
    r"\b(?:but|however|although|though|while|whereas|because|since|which|such as)\b|但是?|，"
    r"|(?:,|\band\b|\bwith\b)(?= (?:no|not|the \w+ (?:is|are)|there|it|this)\b)|(?=\bwithout\b(?! contrast))",
    re.IGNORECASE,
)
_UNSURE = re.compile(
    r"\b(?:no (?:idea|way|clue|comment|answer|information|image)|not (?:sure|certain|possible|enough)|unsure"
    r"|(?:unknown|uncertain|unclear|not clear)(?=\W*$| (?:from|if|wh|without|based))|(?:do not|don['’]t) know"
    r"|insufficient (?:\w+ )?(?:information|data|detail)"
    r"|(?:cannot|can['’]t|can not|unable to|not able to|impossible to|hard to|difficult to) (?:be )?(?:\w+ly )?"
    r"(?:determin|tell|say|assess|answer|provid|confirm|conclud|diagnos|give))|不确定|不知道|不清楚|无法",
    re.IGNORECASE,
)
_DENIES = {"no", "not", "without", "neither", "nor", "never", "none", "nothing"}
_CONTRASTS = {"than", "instead", "unlike", "compared"}
_DISMISSES = {"absent", "unlikely", "excluded", "ruled"}


@dataclass(frozen=True)
class Clause:
    text: str
    sentence: int
    affirmed: list[str]
    denied: list[str]
    """What follows a negation, or all of "... is absent"."""
    negated: bool


def is_denial(term: str) -> bool:
    return term in _DENIES or term[0] in "不没无未非"


def clauses(answer: str) -> list[Clause]:
    """Those that say something. "I cannot tell" and disclaimers are left out."""
    return [
        _clause(text, number)
        for number, sentence in enumerate(_SENTENCE_END.split(answer))
        for text in _CLAUSE_END.split(sentence)
        if terms(text) and not _UNSURE.search(text) and not is_refusal(text)
    ]


def _clause(text: str, sentence: int) -> Clause:
    said = [term for term in terms(text) if term not in FILLER]
    turn = next((at for at, term in enumerate(said) if is_denial(term) or term in _CONTRASTS), len(said))
    # Nothing follows the negation in "a fracture is not seen", so it is about what came before.
    if said and (is_denial(said[-1]) or _DISMISSES & set(said[1:][-2:])) and turn >= len(said) - 1:
        return Clause(text, sentence, [], [term for term in said if not is_denial(term)], True)
    return Clause(text, sentence, said[:turn], said[turn + 1 :], turn < len(said) and is_denial(said[turn]))


def is_unsure(answer: str) -> bool:
    """Whether it says that it cannot tell."""
    return _UNSURE.search(answer) is not None
