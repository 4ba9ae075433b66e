"""A user's file of questions or of predictions. It is checked whole, and all its problems are listed at once."""

import logging
import os
import re
from collections.abc import Callable
from pathlib import Path

from backends.errors import UserError
from backends.limits import MAX_CONTEXT_CHARACTERS, check_question
from eval.grading.metrics import is_yes_or_no
from eval.loaders.cells import listed
from eval.loaders.columns import Columns as Columns
from eval.loaders.doubts import doubtful_answers, images_not_shown
from eval.loaders.embedded import ImageStore
from eval.loaders.groups import with_clusters
from eval.loaders.image_finder import Found, ImageFinder, ImageMissing, image_names
from eval.loaders.nested import is_conversation
from eval.loaders.options import Options, labelled, lettered, right_option, without_listing
from eval.loaders.placeholders import tidy_marks
from eval.loaders.reading import Reading
from eval.loaders.sheet import Row, Sheet
from eval.records import Question

logger = logging.getLogger(__name__)

MAX_REFERENCE_CHARACTERS = MAX_CONTEXT_CHARACTERS
MAX_CELL_CHARACTERS = 1_000_000
_CONVERSATION = re.compile(r"""\[\s*\{\s*["'](?:from|role)["']""", re.IGNORECASE)


def read_questions(
    file: Path,
    columns: Columns | None = None,
    images: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> list[Question]:
    reading = read_question_file(file, columns, images, sheet, encoding)
    for note in reading.notes:
        logger.warning("%s", note)
    return reading.questions


def read_question_file(
    file: Path,
    columns: Columns | None = None,
    images: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    *,
    skip_missing: bool = False,
    group: str = "dataset.",
) -> Reading:
    """With `skip_missing`, a row whose image is not found is counted, and is no problem."""
    table = Sheet(file, ("image", "question"), columns or {}, sheet, encoding, group)
    # VQA-Med keeps its images in a folder beside the file, and names them by id.
    folder = Path(str(images)).expanduser() if images else file.parent if table.headless else None
    finder = ImageFinder(file.parent, folder, group)
    reading = Reading([], table.notes)
    for row in table.rows:
        shown: dict[int, Found] | None = None
        try:
            shown = _images(row, finder.find_all)
            if not shown:
                raise UserError("The image is empty.")
        except UserError as error:
            if skip_missing and isinstance(error, ImageMissing):
                reading.without_image += 1
                continue
            table.problems.append((row.number, str(error)))
        reading.questions += _checked(table, row, shown or None)
    _raise_problems(table)
    reading.notes += [*images_not_shown(reading.questions, finder, group), *doubtful_answers(table)]
    return reading


def read_predictions(
    file: Path,
    columns: Columns | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    cluster: str | None = None,
) -> list[tuple[Question, str]]:
    """Questions with their predicted answers. `image` only groups questions, so its file need not exist."""
    table = Sheet(file, ("question", "answer", "pred"), columns or {}, sheet, encoding, group="")
    store, folder = ImageStore(), file.parent.absolute()

    def named(cell: str) -> Found:
        if embedded := store.path_of(cell):
            return embedded, os.path.basename(embedded)
        name = cell.replace("\\", "/")
        return str(folder / name), name

    questions = []
    for row in table.rows:
        try:
            shown = _images(row, lambda cell: list(map(named, image_names(cell))))
        except UserError as error:
            table.problems.append((row.number, str(error)))
        else:
            questions += _checked(table, row, shown, images_known=False)
    _raise_problems(table)
    for note in (*table.notes, *doubtful_answers(table)):
        logger.warning("%s", note)
    questions = with_clusters(questions, cluster, "cluster")
    return [(question, str(row.cells["pred"])) for question, row in zip(questions, table.rows, strict=True)]


def _images(row: Row, find_all: Callable[[str], list[Found]]) -> dict[int, Found]:
    """In order, by the number that a mark calls each: its column's, where that is plain, or else its position."""
    first = find_all(row.cells.get("image", ""))
    columns = {int(number): find_all(cell) for number, cell in row.several.get("image", {}).items() if cell}
    further = [image for own in columns.values() for image in own]
    if first == further[: len(first)]:  # Some exports give the first image under both names.
        first = []
    if all(len(own) == 1 for own in columns.values()) and not (first and min(columns, default=2) <= len(first)):
        return dict(enumerate(first, 1)) | {number: own[0] for number, own in columns.items()}
    return dict(enumerate([*first, *further], 1))


def _checked(table: Sheet, row: Row, shown: dict[int, Found] | None, images_known: bool = True) -> list[Question]:
    """The row's question, or none if it has a problem."""
    try:
        return [_question(row, shown or {}, marks_checked=images_known and bool(shown), hashes=table.headless)]
    except UserError as error:
        table.problems.append((row.number, str(error)))
        return []


def _question(row: Row, shown: dict[int, Found], *, marks_checked: bool, hashes: bool) -> Question:
    cells = row.cells
    _check_cells(row)
    positions = {number: position for position, number in enumerate(shown, 1)} if marks_checked else None
    if positions and 0 in positions and not any("0>" in text for text in (cells["question"], cells.get("options", ""))):
        positions = {position: position for position in positions.values()}  # Columns from 0, and marks from 1.
    references = _references(row, hashes=hashes)
    options, labels = _options(row)
    text = without_listing(str(cells["question"]), options)
    if options:
        references = [tidy_marks(right_option(own, options, labels), positions) for own in references]
        options = {letter: tidy_marks(own, positions) for letter, own in options.items()}
    text, context = tidy_marks(text, positions), tidy_marks(str(cells.get("context", "")))
    check_question(text, context)
    reference, *alternatives = list(dict.fromkeys(references)) or [""]
    kind = cells.get("answer_type", "").lower()
    closed = bool(options) or kind.startswith("close") or (not kind.startswith("open") and is_yes_or_no(reference))
    paths, names = zip(*shown.values(), strict=True) if shown else (("",), ("",))
    return Question(
        cells["id"],
        names[0],
        paths[0],
        text,
        reference or None,
        context,
        closed,
        row.extra,
        options=options,
        alternatives=tuple(alternatives),
        more_images=names[1:],
        more_paths=paths[1:],
    )


def _check_cells(row: Row) -> None:
    context = row.cells.get("context", "")
    if is_conversation(context) or _CONVERSATION.match(context):
        raise UserError("The context is a conversation, which would give the model its answers.")
    if _CONVERSATION.match(row.cells["question"]):
        raise UserError("The question is a conversation that is cut short or damaged.")
    check_question(row.cells["question"])
    for name, cell in (*row.cells.items(), *row.several.get("alternatives", {}).items(), *row.extra.items()):
        limit = MAX_REFERENCE_CHARACTERS if name in ("answer", "alternatives", "options") else MAX_CELL_CHARACTERS
        if len(cell) > limit and name != "image":
            name = "reference" if name == "answer" else f"column {name}"
            raise UserError(f"The {name} has {len(cell):,} characters, over the limit of {limit:,}. Shorten it.")


def _references(row: Row, *, hashes: bool) -> list[str]:
    answer, cell = str(row.cells.get("answer", "")), row.cells.get("alternatives", "")
    further = listed(cell) if cell else []
    texts = [
        *(answer.split("#") if hashes else [answer]),
        *(re.split(r"[|\r\n]", cell) if further is None else further),
        *row.several.get("alternatives", {}).values(),
    ]
    return [own for text in texts if (own := text.strip())]


def _options(row: Row) -> tuple[Options, list[str]]:
    """With the file's own labels."""
    in_cell = labelled(row.cells["options"]) if row.cells.get("options") else {}
    in_columns = {label: str(text) for label, text in row.several.get("options", {}).items()}
    given = [own for own in (in_cell, in_columns) if any(own.values())]
    if not given:
        return {}, []
    if len(given) > 1 and lettered(in_cell) != lettered(in_columns):
        raise UserError("The options are given twice, in one column and in a column each, and differ.")
    return lettered(given[0]), list(given[0])


def _raise_problems(table: Sheet) -> None:
    if "options" in table.layout.names and any("option" in problem for _, problem in table.problems):
        table.notes.append(f"If the file has no options, say so with {table.group}columns.options=[]")
    table.raise_problems()
