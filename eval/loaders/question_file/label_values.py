"""What a cell of a label sheet says, as people type it."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from functools import lru_cache

from eval.loaders.tables.cells import plain, truth

YES, NO, UNCERTAIN, BLANK = "yes", "no", "uncertain", "blank"
_WORDS = {
    YES: "1,yes,y,t,present,positive,pos,+,✓,✔,ja,oui,si,sí,sim,是,有,阳性",
    NO: "0,no,n,f,absent,negative,neg,not present,not seen,✗,✘,nein,non,não,否,无,阴性",
    UNCERTAIN: "-1,?,u,uncertain,unsure,unclear,equivocal,indeterminate,possible,maybe",
    BLANK: ",-,–,na,n/a,#n/a,nan,null,missing,unknown",
}
_MEANINGS = {word: meaning for meaning, words in _WORDS.items() for word in words.split(",")}
_SCALES = (
    "no none absent normal trace minimal mild moderate marked severe proliferative",
    "no none absent normal trace small moderate medium large massive",
    "no none absent normal low intermediate medium moderate high",
    "0 i ii iii iv v vi",
    "a b c d e",
)
NOTHING_FOUND = ("nofinding", "nofindings", "none", "normal")


@lru_cache(4096)
def label_text(cell: str) -> str:
    """2 for 2.0 and 2,0, as pandas and spreadsheets save a column that has blanks."""
    text = " ".join(unicodedata.normalize("NFKC", cell).replace("−", "-").split()).removesuffix(".")
    return re.sub(r"^(-?\d+)(?:[.,]0+)?(?:[eE]\+?0+)?$", r"\1", text)


@lru_cache(4096)
def meaning(cell: str) -> str | None:
    """One of YES, NO, UNCERTAIN and BLANK, or None for any other text."""
    text = label_text(cell).casefold()
    return truth(text) or _MEANINGS.get(text)


def meanings(cells: Iterable[str]) -> dict[str, str | None]:
    """What each cell of a column means. A dash or a cross takes its meaning from the marks beside it."""
    found = {cell: meaning(cell) for cell in cells}
    marks = {label_text(cell) for cell, own in found.items() if own == YES}
    cross = NO if marks & set("✓✔") else None if marks else YES
    beside = {"x": cross, "×": cross} | dict.fromkeys("-–", NO if "+" in marks else BLANK)
    return {cell: beside.get(label_text(cell).casefold(), own) for cell, own in found.items()}


@lru_cache(4096)
def named_findings(cell: str) -> dict[str, str]:
    """Of a cell such as Effusion|Nodule, by their plain names."""
    return {plain(name): name.strip(" '\"[]") for name in re.split(r"[|;,\r\n]", cell) if plain(name)}


def in_order(classes: Collection[str]) -> tuple[str, ...]:
    """Grades from the lowest up, or nothing if these classes have no plain order."""
    folded = {name: name.casefold() for name in classes}
    numbered = {name: re.fullmatch(r"(\D*)(\d+(?:\.\d+)?)\s*(\D*)", text) for name, text in folded.items()}
    if all(numbered.values()) and len({match[1] for match in numbered.values() if match}) == 1:
        keys = {name: (float(match[2]), match[3]) for name, match in numbered.items() if match}
        return tuple(sorted(classes, key=keys.__getitem__))
    folded = {name: re.sub(r"^(?:grade|stage|class)[ _]|[ _](?:grade|n?p?dr)$", "", folded[name]) for name in classes}
    for scale in map(str.split, _SCALES):
        if set(folded.values()) <= set(scale):
            return tuple(name for word in scale for name in classes if folded[name] == word)
    return ()
