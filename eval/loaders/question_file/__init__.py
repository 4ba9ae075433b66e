"""A user's file of questions or of predictions. It is checked whole, and all its problems are listed at once."""

import logging
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from backends.errors import UserError
from backends.limits import MAX_CONTEXT_CHARACTERS, check_question
from eval.grading.metrics import is_yes_or_no
from eval.loaders.groups import grouped
from eval.loaders.options import Options, labelled, lettered, listed_in, right_option, without_listing
from eval.loaders.placeholders import tidy_marks
from eval.loaders.question_file.ambiguities import check_answers, check_images
from eval.loaders.question_file.columns import Headings
from eval.loaders.question_file.image_finder import Found, ImageFinder, image_names
from eval.loaders.question_file.nested import is_conversation
from eval.loaders.question_file.sheet import Row, Sheet
from eval.loaders.settings import Columns, FileConfig
from eval.loaders.tables.cells import listed, truth
from eval.loaders.tables.embedded import ImageStore
from eval.questions import Question

logger = logging.getLogger(__name__)

Shown = dict[int, Found]
FindAll = Callable[[str], list[Found]]
FindMask = Callable[[str], Found]

MAX_CELL_CHARACTERS = 1_000_000
_CONVERSATION = re.compile(r"""\[\s*\{\s*["'](?:from|role)["']""", re.IGNORECASE)


def read_question_file(config: FileConfig, group: str = "dataset.") -> tuple[list[Question], Sheet]:
    table = Sheet(config, Headings(("image", "question"), config.columns), group)
    # VQA-Med keeps its images in a folder beside the file, and names them by id.
    folder = Path(config.images).expanduser() if config.images else table.file.parent if table.headless else None
    finder = ImageFinder(table.file.parent, folder, group)
    questions = table.usable(lambda row: _question(table, row, finder.find_all, finder.find_mask))
    check_answers(table, questions)
    check_images(table, questions, finder)
    return questions, table


def read_predictions(
    file: Path,
    columns: Columns | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    cluster: str | None = None,
) -> list[tuple[Question, str]]:
    """Questions with their predicted answers. `image` only groups questions, so its file need not exist."""
    config = FileConfig(path=str(file), columns=columns or {}, sheet=sheet, encoding=encoding)
    table = Sheet(config, Headings(("question", "answer", "pred"), config.columns), group="")
    store, folder = ImageStore(), file.parent.absolute()

    def named(cell: str) -> Found:
        if embedded := store.path_of(cell):
            return embedded, os.path.basename(embedded)
        name = cell.replace("\\", "/")
        return str(folder / name), name

    def find_all(cell: str) -> list[Found]:
        return list(map(named, image_names(cell)))

    questions = table.usable(lambda row: _question(table, row, find_all, named))
    check_answers(table, questions)
    for note in table.notes:
        logger.warning("%s", note)
    # A column of predictions is saved as its references are.
    return [
        (question, (question.typed_reference and truth(row.cells["pred"])) or str(row.cells["pred"]))
        for question, row in zip(grouped(questions, cluster, "cluster"), table.rows, strict=True)
    ]


def exam_of(row: Row, find_all: FindAll, find_mask: FindMask) -> tuple[Shown, dict[str, Any]]:
    """A row's images, and the fields of a question that name them."""
    if not (shown := _images(row, find_all)) and "pred" not in row.cells:
        raise UserError("The image is empty.")
    paths, names = zip(*shown.values(), strict=True) if shown else (("",), ("",))
    fields = {"image": names[0], "path": paths[0], "more_images": names[1:], "more_paths": paths[1:]}
    if row.cells.get("mask") and "pred" not in row.cells:
        fields["mask_path"], fields["mask"] = find_mask(row.cells["mask"])
        if fields["mask_path"] in paths:
            raise UserError("The mask is the image itself. Give its path from this file's folder.")
    return shown, fields


def _images(row: Row, find_all: FindAll) -> Shown:
    """In order, by the number that a mark calls each: its column's, where that is plain, or else its position."""
    first = find_all(row.cells.get("image", ""))
    columns = {int(number): find_all(cell) for number, cell in row.several.get("image", {}).items() if cell}
    further = [image for own in columns.values() for image in own]
    if first == further[: len(first)]:  # Some exports give the first image under both names.
        first = []
    if all(len(own) == 1 for own in columns.values()) and not (first and min(columns, default=2) <= len(first)):
        return dict(enumerate(first, 1)) | {number: own[0] for number, own in columns.items()}
    return dict(enumerate([*first, *further], 1))


def _question(table: Sheet, row: Row, find_all: FindAll, find_mask: FindMask) -> Question:
    shown, exam = exam_of(row, find_all, find_mask)
    cells, marks_checked = row.cells, shown and "pred" not in row.cells
    _check_cells(row)
    positions = {number: position for position, number in enumerate(shown, 1)} if marks_checked else None
    if positions and 0 in positions and not any("0>" in text for text in (cells["question"], cells.get("options", ""))):
        positions = {position: position for position in positions.values()}  # Columns from 0, and marks from 1.
    references = _references(row, hashes=table.headless)
    options, labels = _options(row)
    if not options and "options" not in table.mapped and re.fullmatch(r"\(?[A-Z][).]?", "".join(references[:1])):
        options = listed_in(cells["question"])
    text = without_listing(str(cells["question"]), options)
    if options:
        references = [tidy_marks(right_option(own, options, labels), positions) for own in references]
        options = {letter: tidy_marks(own, positions) for letter, own in options.items()}
    text, context = tidy_marks(text, positions), tidy_marks(str(cells.get("context", "")))
    check_question(text, context)
    reference, *alternatives = list(dict.fromkeys(references)) or [""]
    typed = reference if not options and truth(reference) else None
    reference = truth(typed or "") or reference
    kind = cells.get("answer_type", "").lower()
    closed = bool(options) or kind.startswith("close") or (not kind.startswith("open") and is_yes_or_no(reference))
    return Question(
        cells["id"],
        question=text,
        reference=reference or None,
        context=context,
        closed=closed,
        extra=row.extra,
        options=options,
        alternatives=tuple(alternatives),
        typed_reference=typed,
        **exam,
    )


def _check_cells(row: Row) -> None:
    context = row.cells.get("context", "")
    if is_conversation(context) or _CONVERSATION.match(context):
        raise UserError("The context is a conversation, which would give the model its answers.")
    if _CONVERSATION.match(row.cells["question"]):
        raise UserError("The question is a conversation that is cut short or damaged.")
    check_question(row.cells["question"])
    for name, cell in (*row.cells.items(), *row.several.get("alternatives", {}).items(), *row.extra.items()):
        limit = MAX_CONTEXT_CHARACTERS if name in ("answer", "alternatives", "options") else MAX_CELL_CHARACTERS
        if len(cell) > limit and name not in ("image", "mask"):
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
