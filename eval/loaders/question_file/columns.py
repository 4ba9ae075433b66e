"""Which of a file's columns is which, by their headings."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from string import ascii_lowercase

from backends.errors import UserError
from eval.loaders.settings import Columns
from eval.loaders.tables.cells import plain

_NAMES = {
    "image": "image imagename imagepath imagefile img imgname filename imageid "
    "images imagepaths imagenames imagefiles imageids imgid imgpath figurepath",
    "mask": "mask maskpath maskfile maskname",
    "question": "question",
    "answer": "answer reference referenceanswer groundtruth",
    "pred": "pred prediction",
    "context": "context history patienthistory",
    "id": "id qid questionid",
    "answer_type": "answertype atype",
    "options": "options choices answeroptions answerchoices",
    "alternatives": "alternatives alternative alternativeanswers",
}
"""The headings that stand for each column unless it is mapped, best first."""
_RIGHT_OPTION = "answerlabel gtanswer correctanswer correctoption correct label answeridx answerindex".split()
"""These are the answer only beside options. Elsewhere they are too often something else."""
_NUMBERED = {
    "image": re.compile(r"(?:image|img)(?:name|path|file|id)?(\d{1,3})(?:name|path|file|id)?"),
    "options": re.compile(r"(?:option|choice)(\d{1,2})"),
    "alternatives": re.compile(r"alternative(?:s|answer)?(\d{1,3})"),
}
_BEFORE_A_LETTER = ("option", "options", "choice", "choices", "opt", "op", "")


@dataclass(frozen=True)
class Layout:
    """The places of a header's columns."""

    single: dict[str, int]
    several: dict[str, dict[str, int]]
    """For `image`, `options` and `alternatives`: the columns of one item each, by number or letter, in order."""

    @property
    def names(self) -> set[str]:
        return {*self.single, *self.several}

    @property
    def places(self) -> list[int]:
        return [*self.single.values(), *(place for own in self.several.values() for place in own.values())]


class Headings:
    """`images` are further headings of the image, and `telling` others by which the header is known."""

    def __init__(
        self, required: Sequence[str], mapped: Columns, images: Sequence[str] = (), telling: Sequence[str] = ()
    ) -> None:
        if unknown := set(mapped) - set(_NAMES):
            raise UserError(f"{', '.join(unknown)} cannot be mapped. The columns are: {', '.join(_NAMES)}.")
        self.required, self._telling = required, set(telling)
        self.mapped = {
            name: [str(heading) for heading in (own if isinstance(own, (list, tuple)) else [own])]
            for name, own in mapped.items()
            if own is not None
        }
        if crowded := [name for name, own in self.mapped.items() if len(own) > 1 and name not in _NUMBERED]:
            raise UserError(f"{crowded[0]} takes one column. Only {', '.join(_NUMBERED)} take several.")
        self._taken = {plain(heading) for own in self.mapped.values() for heading in own}
        self._usual = {
            name: [own for own in (*usual.split(), *(images if name == "image" else ())) if own not in self._taken]
            for name, usual in _NAMES.items()
            if name != "pred" or name in required
        }
        self._usual |= {name: [plain(heading) for heading in own] for name, own in self.mapped.items()}
        self._names = {heading: name for name, own in self._usual.items() for heading in own}

    def name_of(self, heading: str) -> str | None:
        return self._names.get(plain(heading))

    def score(self, row: Sequence[str]) -> int:
        return len(self.layout(row).names & set(self.required)) + len(
            self._telling and self._telling & set(map(plain, row))
        )

    def layout(self, header: Sequence[str]) -> Layout:
        places = {plain(heading): place for place, heading in reversed(list(enumerate(header)))}
        single = {name: places[own] for name, usual in self._usual.items() for own in usual[::-1] if own in places}
        free = {heading: place for heading, place in places.items() if heading not in self._taken}
        several = {}
        for name, pattern in _NUMBERED.items():
            if name not in self.mapped:
                several[name] = (_lettered(free) if name == "options" else {}) or _numbered(free, pattern)
            elif len(self.mapped[name]) > 1:
                single.pop(name, None)
                several[name] = {str(n): places[own] for n, own in enumerate(self._usual[name], 1) if own in places}
        if "answer" not in {*single, *self.mapped} and ("options" in single or several.get("options")):
            if own := [free[heading] for heading in _RIGHT_OPTION if heading in free]:
                single["answer"] = own[0]
        return Layout(single, {name: own for name, own in several.items() if own})


def _numbered(places: Mapping[str, int], pattern: re.Pattern[str]) -> dict[str, int]:
    found = sorted((int(match[1]), place) for own, place in places.items() if (match := pattern.fullmatch(own)))
    # Of image_1_id and image_1_path, the first column counts.
    first = dict(reversed(found))
    return {str(number): first[number] for number in sorted(first)}


def _lettered(places: Mapping[str, int]) -> dict[str, int]:
    """Only an unbroken run from A, since `n`, `x` and `options` end in a letter too. A to J may have gaps."""
    for start in _BEFORE_A_LETTER:
        there = [letter for letter in ascii_lowercase if start + letter in places]
        letters = [own for at, own in enumerate(there) if own == ascii_lowercase[at] or (start and own <= "j")]
        if len(letters) > 1:
            return {letter.upper(): places[start + letter] for letter in letters}
    return {}
