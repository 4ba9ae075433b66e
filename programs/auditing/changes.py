"""What a check may use to change a question."""

import hashlib
import random
import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from typing import Any

from PIL import Image

from backends.errors import UserError
from backends.imaging.images import View, source_digest
from backends.imaging.studies import redraw
from eval.files import replacing
from eval.grading.closed import offered, polarity
from eval.grading.terms import content
from eval.questions import Question, cluster_key
from eval.records import fingerprint

Edit = Callable[[Image.Image], Image.Image]

_OTHER_SIDE = {"left": "right", "right": "left", "左": "右", "右": "左"}
_SIDE = re.compile(r"\b(?:left|right)\b|[左右]", re.IGNORECASE)


def sides(text: str) -> set[str]:
    return {side.lower() for side in _SIDE.findall(text)}


def other_side(text: str) -> str:
    def other(found: re.Match[str]) -> str:
        side = _OTHER_SIDE[found[0].lower()]
        return side.upper() if found[0].isupper() else side.capitalize() if found[0].istitle() else side

    return _SIDE.sub(other, text)


@dataclass
class Changes:
    questions: Sequence[Question]
    view: View
    seed: int
    folder: Path
    """For changed images."""
    reword: Callable[[str], str | None]
    scans: Mapping[str, Sequence[Mapping[str, Any]]] | None
    """By id, what the unchanged run recorded of a question's images. None in a dry run."""
    regrouped: bool = False
    """Whether a study or a masked image was redrawn. Its pictures then become plain images, with no caption."""
    _known_keys: dict[str, set[str]] = field(default_factory=dict)

    def random(self, question: Question) -> random.Random:
        return random.Random(f"{self.seed} {question.id}")

    def redraw(self, question: Question, edit: Edit) -> Question | None:
        """With `edit` applied to each picture that the method was shown. None if it was shown none."""
        if not (pictures := self._pictures(question)):
            return None
        self.regrouped |= len(pictures) != len(question.paths) or bool(question.mask_path)
        return self.showing(question, [edit(picture) for picture in pictures])

    def showing(self, question: Question, pictures: Sequence[Image.Image]) -> Question:
        """With these pictures in place of its images. Solved cases on its own images stay hidden from it."""
        first, *more = map(self._saved, pictures)
        names = [Path(path).name for path in (first, *more)]
        further = {"more_paths": tuple(more), "more_images": tuple(names[1:]), "mask": None, "mask_path": None}
        return replace(question, path=first, shown=names[0], **further)  # type: ignore[arg-type]

    def with_other_images(self, question: Question) -> Question | None:
        """Those of a question on another patient or, where patients are not known, on other files."""
        for other in self._drawn(question, self._shuffled):
            if not self._keys(question) & self._keys(other) and self._was_shown(other):
                files = {
                    name: getattr(other, name) for name in ("path", "more_paths", "more_images", "mask", "mask_path")
                }
                return replace(question, shown=other.image, **files)
        return None

    def wrong_answer(self, question: Question) -> str | None:
        """A plausible one: another option, the opposite, or the answer that the same or a like question has."""
        reference = str(question.reference)
        if question.options:
            wrong = [text for text in question.options.values() if text not in question.references]
            return self.random(question).choice(wrong) if wrong else None
        if (truth := polarity(reference)) is not None:
            return "no" if truth else "yes"
        if len(sides(reference)) == 1:
            return other_side(reference)
        if rivals := offered(question.question, reference)[1:]:
            named = [word for word in re.findall(r"\w+", question.question) if set(content(word)) & rivals[0]]
            return " ".join(dict.fromkeys(named)) or None
        right = {term for own in question.references for term in content(own)}
        for kind in _kinds(question):
            for other in self._drawn(question, self._alike[kind]):
                if not right & set(content(str(other.reference))):
                    return other.reference
        return None

    def is_first_of_its_wording(self, question: Question) -> bool:
        return self._first_by_wording[question.question] == question.id

    @cached_property
    def _first_by_wording(self) -> dict[str, str]:
        return {own.question: own.id for own in self._shuffled}

    @cached_property
    def _shuffled(self) -> list[Question]:
        return sorted(self.questions, key=self._place)

    @cached_property
    def _alike(self) -> dict[Any, list[Question]]:
        alike = defaultdict(list)
        for question in self._shuffled:
            for kind in _kinds(question) if polarity(str(question.reference)) is None else ():
                alike[kind].append(question)
        return alike

    def _place(self, question: Question) -> str:
        return fingerprint([self.seed, "audit", question.id])

    def _drawn(self, question: Question, among: Sequence[Question]) -> Iterator[Question]:
        """All of them, from the question's own place on. A larger sample leaves most draws, and their calls, alone."""
        start = bisect(among, self._place(question), key=self._place)
        return (among[(start + step) % len(among)] for step in range(len(among)))

    def _keys(self, question: Question) -> set[str]:
        if question.id not in self._known_keys:
            files = (source_digest(path) for path in question.paths if Path(path).exists())
            self._known_keys[question.id] = {*files, *map(cluster_key, filter(None, [question.patient]))}
        return self._known_keys[question.id]

    def _was_shown(self, question: Question) -> bool:
        """An image that could not be read, or must not be sent, is not sent by way of a check either."""
        return self.scans is None or bool(self.scans.get(question.id))

    def _pictures(self, question: Question) -> list[Image.Image]:
        if not self._was_shown(question):
            return []
        shown = zip_longest(question.paths, (self.scans or {}).get(question.id, ()), [question.mask_path])
        try:
            return [picture for path, scan, mask in shown for picture in redraw(path, self.view, scan, mask)]
        except UserError:
            return []

    def _saved(self, picture: Image.Image) -> str:
        bare = Image.frombytes(picture.mode, picture.size, pixels := picture.tobytes())
        file = self.folder / f"{hashlib.sha256(repr(picture.size).encode() + pixels).hexdigest()[:24]}.png"
        if not file.exists():
            with replacing(file) as draft:
                bare.save(draft, "PNG", compress_level=3)
        return str(file.absolute())


def _kinds(question: Question) -> list[Any]:
    """What it may share with a question whose answer would suit it, the closest first."""
    named = [question.extra.get(heading) for heading in ("content_type", "question_type")]
    opening = " ".join(question.question.lower().split()[:2])
    return [question.question.lower(), *((kind, opening) for kind in named if kind), *filter(None, named), opening, ""]
