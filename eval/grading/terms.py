"""The medical vocabulary in terms.tsv, which is model-written.

A row has a term, its synonyms, what it is a kind or a part of, and a family whose members exclude one another.
"""

import csv
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from backends.prompting.word_forms import base_form
from backends.prompting.words import words

TABLE = Path(__file__).with_name("terms.tsv")
FILLER = {
    base_form(word)
    for word in (
        "is are was were be been being am has have had do does did can could would will this that these those it its "
        "they their them there here i we you my of in on at to for from by with as and into within what which where "
        "how who why when image picture photo photograph scan film slide study show shows shown showing see seen "
        "visible visualized appear appears look looks seem seems present presence exist existing contain contains "
        "include included demonstrate demonstrates reveal reveals depict depicts depicted display displays noted "
        "identified observed evident evidence sign any some answer question likely probably most based given provided "
        "patient located location side sided area region part portion plane view weighted also very clearly used "
        "taken type kind one's due suggest suggests indicate indicates consistent "
        "图 片 像 中 里 这 那 张 幅 个 吗 呢 了 是 否 有 包 含 存 在 可 以 看 到 哪 什 么 于 侧"
    ).split()
}
"""Words that say nothing about a finding."""
LISTED = {"organ", "region", "finding", "substance", "cell"}
"""Families of which an image may show several members."""
_SIGNS = {"positive": "+", "negative": "-"}
_MARKER = re.compile(r"[a-z]+\d+|er|pr|rh|gram|hiv|alk|egfr|pas")
"""Names that take a sign, so that "HER2 positive" is "HER2+"."""


@cache
def _rows() -> dict[str, dict[str, str]]:
    with TABLE.open(encoding="utf-8") as stream:
        return {row["term"]: row for row in csv.DictReader(stream, delimiter="\t")}


@cache
def _phrases() -> dict[tuple[str, ...], list[str]]:
    return {
        tuple(words(phrase)): term.split()
        for term, row in _rows().items()
        for phrase in (term, *filter(None, row["synonyms"].split(", ")))
    }


def terms(text: str) -> list[str]:
    """The text's words, with the table's term in place of each synonym. The longest phrase wins."""
    given, phrases = words(text), _phrases()
    found: list[str] = []
    at = 0
    while at < len(given):
        length = next((length for length in range(5, 0, -1) if tuple(given[at : at + length]) in phrases), 1)
        phrase = tuple(given[at : at + length])
        if phrase[0] in _SIGNS and found and _MARKER.fullmatch(found[-1]):
            found[-1] += _SIGNS[phrase[0]]
        else:
            found += phrases.get(phrase, phrase)
        at += length
    return found


def content(text: str) -> list[str]:
    return [term for term in terms(text) if term not in FILLER]


def family(term: str) -> str:
    """What the term is one choice of, such as `side`, or nothing."""
    if re.fullmatch(r"[<>≤≥]?-?\d[\d./]*\+*", term):
        return "number"
    if re.fullmatch(r"\d+(?:st|nd|rd|th)", term):
        return "ordinal"
    if re.fullmatch(r"[a-z]", term) and term != "x":
        return "letter"
    if "-to-" in term:
        return "direction"
    if term in _rows():
        return _rows()[term]["family"]
    if marker := re.fullmatch(r"(.*?)(?:\++|-)", term):
        return f"sign of {marker[1]}"
    return "level" if re.fullmatch(r"[ctls]\d\d?", term) else ""


def broader(found: Iterable[str], *relations: str) -> set[str]:
    """The terms, with all that they are a `kind_of` or a `part_of`."""
    known = set(found)
    wider = {own for term in known & _rows().keys() for name in relations for own in _rows()[term][name].split()}
    return known if wider <= known else broader(known | wider, *relations)


def are_rivals(one: str, other: str) -> bool:
    """Whether to name one is to deny the other. A part is no rival of its whole."""
    if not family(one) or family(one) != family(other):
        return False
    return one not in broader([other], "kind_of", "part_of") and other not in broader([one], "kind_of", "part_of")
