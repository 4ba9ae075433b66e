"""Refuses a question file that could be read in two ways, with the setting for each."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

from backends.errors import UserError
from eval.loaders.question_file.image_finder import ImageFinder, image_stem
from eval.loaders.question_file.sheet import Sheet
from eval.loaders.tables.cells import Nested
from eval.questions import Question

_IMAGE_HEADING = re.compile(
    r"ima?g|scan|series|volume|photo|picture|figure|dicom|slide|prior|previous|baseline|follow|lateral|frontal|oblique",
    re.IGNORECASE,
)
_LETTER = re.compile(r"\(?[A-J][).]?")
_CELLS_TRIED = 200


def check_answers(table: Sheet, questions: Sequence[Question]) -> None:
    answers = [cell for row in table.rows if (cell := row.cells.get("answer"))]
    setting = f"{table.group}columns"
    if answers and "answer" not in table.mapped:
        heading = table.header[table.layout.single["answer"]]
        whole = f"If each is one reference as a whole, say {setting}.answer={heading}"
        if count := sum(isinstance(cell, Nested) and len(cell.value) > 1 for cell in answers):
            raise UserError(
                f"{count} answer(s) in {table.file} are lists. If any one item is right alone, say "
                f"{setting}.alternatives={heading}. {whole}"
            )
        if not table.headless and (count := sum(bool(re.search(r"\w#[^\W\d]", cell)) for cell in answers)):
            raise UserError(
                f"{count} answer(s) in {table.file} hold a #. If it divides references that are each right alone, move "
                f"the further ones to a column `alternatives`, divided by |. {whole}"
            )
    letters = sum(not own.options and bool(_LETTER.fullmatch(own.reference or "")) for own in questions)
    if 2 * letters > len(answers) and questions[0].extra and "options" not in {*table.layout.names, *table.mapped}:
        raise UserError(
            f"Most answers in {table.file} are single letters, and no column of options was found. If this is multiple "
            f"choice, name the options' columns: {setting}.options=[FIRST,SECOND,...]. If not, say {setting}.options=[]"
        )


def check_images(table: Sheet, questions: Sequence[Question], finder: ImageFinder) -> None:
    """No column may name images that the model is not shown, unless the user has said which are."""
    if not questions or "image" in table.mapped:
        return
    others = []
    for heading in questions[0].extra:
        cells = {question.extra[heading]: question for question in questions if question.extra[heading]}
        if any(_names_another_image(heading, own, finder) for own in islice(cells.values(), _CELLS_TRIED)):
            others.append(heading)
    if others:
        places = [table.layout.single.get("image"), *table.layout.several.get("image", {}).values()]
        shown = [table.header[place] for place in places if place is not None]
        raise UserError(
            f"In {table.file}, images are also named under {', '.join(map(repr, others))}. Say which the model is "
            f"shown, in order: {table.group}columns.image={_as_list([*shown, *others])} for all, or "
            f"{table.group}columns.image={_as_list(shown)}"
        )


def _as_list(headings: Sequence[str]) -> str:
    """Spaces and punctuation in a heading do not matter, and would need quotes."""
    return "[" + ",".join(re.sub(r"\W+", "_", heading) for heading in headings) + "]"


def _names_another_image(heading: str, question: Question, finder: ImageFinder) -> bool:
    cell = question.extra[heading]
    # Under any other heading, a plain word or number is not taken for an image's id.
    if _IMAGE_HEADING.search(heading) or image_stem(cell) or os.path.isabs(cell) or re.search(r"\w[/\\]\w|.{60}", cell):
        with suppress(UserError):
            return any(path not in question.paths for path, _ in finder.find_all(cell))
    stem = image_stem(re.split(r"[/\\]", cell)[-1])
    return bool(stem) and not any(str(stem).casefold() in name.casefold() for name in question.images)
