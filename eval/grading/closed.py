"""Closed questions: yes or no, or one of the alternatives that a question names. Words settle the plain cases."""

import re

from backends.prompting.words import words
from eval.grading.clauses import Clause, clauses, is_denial, is_unsure
from eval.grading.terms import LISTED, are_rivals, content, family, terms

_YES = "yes|yeah|yep|true|correct|是的?|对的?|有的?|包含|存在|可以"
_NO = "no|nope|false|incorrect|否|不是的?|不对|不|没有|无|不包含|不存在|不可以"
_VERDICT = re.compile(
    rf"(?:^|[.,;:!?/\n，。]|\b(?:and|or|but|so|probably|likely|say|answer is)\b)\W*"
    rf"(?:({_YES})|{_NO}|none|not at all|(?:probably|certainly|definitely) not)"
    r"[*_ ]*(?=$|[^\w\s-]|\n|-\s|(?:and|or|but|it|there|this|they|the|because)\b)|\A\W*(yes)\b",
    re.IGNORECASE,
)
"""A yes or no that stands alone, unlike the "no" of "there is no fluid"."""
_DOUBT = set(words("may might maybe possible possibly perhaps whether if or than rule exclude excluded free negative"))
_COMPARED = {"large", "small", "white", "black"}


def polarity(reference: str) -> bool | None:
    """True for a reference that means yes, False for one that means no."""
    found = re.fullmatch(rf"\W*(?:({_YES})|{_NO})\W*", reference, re.IGNORECASE)
    return found and bool(found[1])


def settle_closed(question: str, reference: str, answer: str) -> bool | None:
    """Whether the answer is right, or None if it takes a judge to say."""
    if words(answer) == words(reference):
        return bool(words(answer))
    if not clauses(answer) or words(answer) == words(question):
        return False
    if (wanted := polarity(reference)) is not None:
        said = verdicts(question, answer)
        return said == {wanted} if said else None
    if options := offered(question, reference):
        picked = picks(question, options, answer)
        return None if picked is None else picked == {0}
    given, expected = set(content(answer)), set(content(reference))
    if expected and expected <= given <= expected | set(content(question)):
        return True
    return False if not given & expected and any(are_rivals(a, b) for a in given for b in expected) else None


def verdicts(question: str, answer: str) -> set[bool]:
    """What the answer says to a yes-or-no question: outright, or by repeating it with or without a negation."""
    if outright := {bool(found[1] or found[2]) for found in _VERDICT.finditer(answer)}:
        return outright
    asked = content(question)
    if not asked or is_unsure(answer) or any(is_denial(term) or term in _DOUBT or term == "absent" for term in asked):
        return set()
    said = {_repeats(clause, asked) for clause in clauses(answer) if set(asked) <= set(content(clause.text))}
    said = said or {False for clause in clauses(answer) if _says_the_opposite(clause, asked)}
    return {bool(*said)} if said in ({True}, {False}) else set()


def _repeats(clause: Clause, asked: list[str]) -> bool | None:
    if _DOUBT & set(terms(clause.text)) - ({"or"} if clause.negated else set()) or clause.text.rstrip().endswith("?"):
        return None
    if not clause.negated:
        orders = asked, asked[-1:] + asked[:-1]  # "The heart is large", and "there is a large heart".
        return any(clause.affirmed[at : at + len(asked)] in orders for at in range(len(clause.affirmed))) or None
    # "No change in the effusion" and "the fracture is not displaced" deny something else.
    items = re.split(r",|\bor\b", clause.text) if " or " in clause.text and not clause.affirmed else [clause.text]
    rests = [[term for term in content(item) if term != "absent" and not is_denial(term)] for item in items]
    named = [term for term in clause.affirmed if term not in asked and family(term) in ("organ", "modality")]
    plain = asked in rests or [*named, *asked] in rests and set(asked) <= set(clause.denied)
    return False if plain and sum(map(is_denial, content(clause.text))) < 2 else None


def _says_the_opposite(clause: Clause, asked: list[str]) -> bool:
    """As "this is an MRI" does to "is this a CT?". An image may well show one organ and also another."""
    differing = [pair for pair in zip(clause.affirmed, asked, strict=False) if pair[0] != pair[1]]
    if clause.negated or len(clause.affirmed) != len(asked) or len(differing) != 1:
        return False
    return are_rivals(*differing[0]) and family(differing[0][0]) not in LISTED


def _alternatives(question: str) -> list[list[str]]:
    if chinese := re.search(r"[^,，哪]*(?:还是[^?？]*|和[^,，哪]*(?=哪))", question):
        return [content(piece) for piece in re.split("还是|[、和]", chinese[0])]
    before, *rest = re.split(r",? or ", question, flags=re.IGNORECASE)
    if not rest:
        return []
    *listed, first = (content(piece) for piece in re.split(r"[,:?]", before))
    last = [content(re.split(r"[,?]", piece)[0]) for piece in rest]
    if len(first) == 1 and last[0] and are_rivals(first[0], last[0][0]):
        last[0] = last[0][:1]  # "the left or the right ventricle"
    if listed and len(first) <= len(last[0]) + 1:
        opens = any(are_rivals(one, other) for one in listed[0][-1:] for other in first)
        return [*[listed[0][-1:]] * opens, *listed[1:], first, *last]
    # Nothing marks where they begin and end, but "T1 weighted or T2 weighted" are as long as each other.
    length = last[0].index(first[-1]) + 1 if first and first[-1] in last[0] else 1
    return [first[-length:], *(option[:length] for option in last)]


def offered(question: str, reference: str) -> list[set[str]]:
    """The alternatives that the question names, each as the terms that set it apart. The reference's is first."""
    sets = [set(option) for option in _alternatives(question) if option]
    if len(sets) < 2:
        return []
    common = set.intersection(*sets)
    sets = [option - common for option in sets] if all(option - common for option in sets) else sets
    expected = set(content(reference))
    sets.sort(key=lambda option: (-len(option & expected), len(option)))
    fits = sets[0] & expected and (len(sets[1] & expected) < len(sets[0] & expected) or sets[0] < sets[1])
    return sets if fits else []


def picks(question: str, options: list[set[str]], answer: str) -> set[int] | None:
    """The places in `options` of those that the answer picks, or None if that is not plain."""
    naming = [own for own in clauses(answer) if any(option <= {*own.affirmed, *own.denied} for option in options)]
    if not naming:
        return None
    asked, named = set(content(question)), set().union(*options)
    picked: set[int] = set()
    rejected: set[int] = set()
    affirmed: set[str] = set()
    for clause in naming:
        if clause.sentence == naming[0].sentence and clause.affirmed[:1] not in (["among"], ["between"]):
            own = set(clause.affirmed)
            # Neither "the left is not" nor "the left is normal" picks the left as abnormal.
            contrary = any(are_rivals(term, other) for term in own - asked for other in asked - named)
            if clause.negated and own & named and not contrary and not set(clause.denied) <= asked:
                return None
            (rejected if contrary != clause.negated else picked).update(_named(options, own))
            if set(clause.denied) & named and not contrary:
                rejected |= _named(options, set(clause.denied))
            elif contrary and len(options) == 2 and own & _COMPARED:
                picked |= {0, 1} - _named(options, own)  # "The kidney is smaller" picks the other as the bigger.
            affirmed |= own
    if not picked:
        return picked if 0 in rejected else None
    return picked if len(picked) == 1 or "or" in affirmed or affirmed <= asked | {"either", "bilateral"} else None


def _named(options: list[set[str]], said: set[str]) -> set[int]:
    """To name "lower right" is not to name "right" as well."""
    found = [option for option in options if option <= said]
    return {options.index(option) for option in found if not any(option < other for other in found)}
