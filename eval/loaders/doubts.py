"""Warnings about a question file that reads, but perhaps not as its author meant."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from backends.errors import UserError
from eval.loaders.cells import Nested
from eval.loaders.image_finder import ImageFinder, image_stem
from eval.loaders.sheet import Sheet
from eval.records import Question

_IMAGE_HEADING = re.compile(r"ima?g|scan|series|volume|prior|photo|picture|figure|dicom", re.IGNORECASE)
_LETTER = re.compile(r"\(?[A-Ja-j][).]?")


def doubtful_answers(table: Sheet) -> Iterator[str]:
    answers = [cell for row in table.rows if (cell := row.cells.get("answer"))]
    if count := sum(isinstance(cell, Nested) and len(cell.value) > 1 for cell in answers):
        yield (
            f"{count} answer(s) are lists, and each was read as one reference with all its items. If any one item is "
            "right alone, call the column alternatives."
        )
    if not table.headless and (count := sum("#" in cell and bool(re.search(r"\w#[^\W\d]", cell)) for cell in answers)):
        yield f"{count} answer(s) hold a #, and each was read as one reference. Further ones go in `alternatives`."
    letters = sum(bool(_LETTER.fullmatch(cell)) for cell in answers)
    if "options" not in table.layout.names and 2 * letters > len(answers):
        yield (
            "Most answers are single letters, and no column of options was found, so they are scored as words. If "
            f"this is multiple choice, name the options' columns: {table.group}columns.options=[FIRST,SECOND,...]"
        )


def images_not_shown(questions: Sequence[Question], finder: ImageFinder, group: str) -> Iterator[str]:
    for heading in questions[0].extra if questions else ():
        filled = islice((question for question in questions if question.extra[heading]), 50)
        if any(_names_another_image(heading, question, finder) for question in filled):
            yield (
                f"The column {heading!r} names images, and the model is not shown them. To show several columns, "
                f"list their headings in order, as in {group}columns.image=[FIRST,{heading}]"
            )


def _names_another_image(heading: str, question: Question, finder: ImageFinder) -> bool:
    cell = question.extra[heading]
    # Under any other heading, a plain word or number is not taken for an image's id.
    if _IMAGE_HEADING.search(heading) or image_stem(cell) or os.path.isabs(cell):
        with suppress(UserError):
            return any(path not in question.paths for path, _ in finder.find_all(cell))
    stem = image_stem(re.split(r"[/\\]", cell)[-1])
    return bool(stem) and not any(str(stem).casefold() in name.casefold() for name in question.images)
