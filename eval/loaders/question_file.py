"""A user's file of questions or of predictions. It is checked whole, and all its problems are listed at once."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from backends.errors import UserError
from backends.limits import check_question
from eval.grading.metrics import is_yes_or_no
from eval.loaders.image_finder import ImageFinder
from eval.loaders.tables import read_table
from eval.records import Question

Columns = Mapping[str, str | None]

_NAMES = {
    "image": ("image", "imagename", "imagepath", "imagefile", "img", "imgname", "filename", "imageid"),
    "question": ("question",),
    "answer": ("answer", "reference", "referenceanswer", "groundtruth"),
    "pred": ("pred", "prediction"),
    "context": ("context", "history", "patienthistory"),
    "id": ("id", "qid", "questionid"),
    "answer_type": ("answertype", "atype"),
}
"""The headings that stand for each column unless it is mapped, best first."""
_MOST_LISTED = 200


def read_questions(
    file: Path, columns: Columns | None = None, images: str | None = None, sheet: str | None = None
) -> list[Question]:
    sheet_ = _Sheet(file, ("image", "question"), columns or {}, sheet)
    finder = ImageFinder(file.parent, Path(str(images)).expanduser() if images else None)
    questions = []
    for number, cells, extra in sheet_.rows:
        try:
            path, name = finder.find(cells["image"])
        except UserError as error:
            sheet_.problems.append((number, str(error)))
        else:
            questions.append(_question(cells, extra, name, str(path)))
    sheet_.raise_problems()
    return questions


def read_predictions(
    file: Path, columns: Columns | None = None, sheet: str | None = None
) -> list[tuple[Question, str]]:
    """Questions with their predicted answers. `image` only groups questions, so its file need not exist."""
    sheet_ = _Sheet(file, ("question", "answer", "pred"), columns or {}, sheet)
    sheet_.raise_problems()
    found = []
    for _, cells, extra in sheet_.rows:
        image = cells.get("image", "").replace("\\", "/")
        found.append(
            (_question(cells, extra, image, str(file.parent.absolute() / image) if image else ""), cells["pred"])
        )
    return found


def _question(cells: dict[str, str], extra: dict[str, str], image: str, path: str) -> Question:
    reference = cells.get("answer") or None
    kind = cells.get("answer_type", "").lower()
    closed = kind.startswith("close") or (not kind.startswith("open") and is_yes_or_no(reference))
    return Question(cells["id"], image, path, cells["question"], reference, cells.get("context", ""), closed, extra)


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())


class _Sheet:
    """A table's rows under our column names, with the problems that any such file can have."""

    def __init__(self, file: Path, required: Sequence[str], mapped: Columns, sheet: str | None) -> None:
        self.file = file
        if unknown := set(mapped) - set(_NAMES):
            raise UserError(f"{', '.join(unknown)} cannot be mapped. The columns are: {', '.join(_NAMES)}.")
        mapped = {name: str(heading) for name, heading in mapped.items() if heading is not None}
        taken = {_plain(heading) for heading in mapped.values()}
        self._headings = {
            name: tuple(own for own in usual if own not in taken)
            for name, usual in _NAMES.items()
            if name != "pred" or name in required
        }
        self._headings |= {name: (_plain(heading),) for name, heading in mapped.items()}
        table = read_table(file, lambda row: len(self._positions(row).keys() & set(required)), sheet)
        self.problems = table.problems
        positions = self._positions(table.header)
        self._check_header(table.header, positions, {name: name for name in required} | mapped)
        others = {
            index: heading for index, heading in enumerate(table.header) if heading and index not in positions.values()
        }
        self.rows: list[tuple[int, dict[str, str], dict[str, str]]] = []
        first_use: dict[str, int] = {}
        for number, row in table.rows:
            row = row + [""] * (len(table.header) - len(row))
            cells = {name: row[index] for name, index in positions.items()}
            if not any(text for name, text in cells.items() if name != "id") and not any(
                row[index] for index in others
            ):
                continue  # A template's numbered but unused row.
            cells["id"] = cells.get("id") or (f"row-{number}" if "id" in cells else str(len(self.rows) + 1))
            if first_use.setdefault(cells["id"], number) != number:
                self.problems.append((number, f"repeats the id {cells['id']!r} of row {first_use[cells['id']]}"))
            try:
                check_question(cells["question"], cells.get("context", ""))
            except UserError as error:
                self.problems.append((number, str(error)))
            self.rows.append((number, cells, {heading: row[index] for index, heading in others.items()}))
        if not self.rows and not self.problems:
            raise UserError(f"{file} has a header but no questions.")

    def _positions(self, row: Sequence[str]) -> dict[str, int]:
        plain = [_plain(cell[:100]) for cell in row]
        return {
            name: plain.index(own)
            for name, headings in self._headings.items()
            for own in reversed(headings)
            if own in plain
        }

    def _check_header(self, header: Sequence[str], positions: dict[str, int], needed: Mapping[str, str]) -> None:
        if not header:
            self.raise_problems()
            raise UserError(f"{self.file} is empty.")
        if missing := [name for name in needed if name not in positions]:
            raise UserError(
                f"{self.file} has no column {', '.join(repr(needed[name]) for name in missing)}. Its columns are: "
                f"{', '.join(filter(None, header))[:400]}. Rename one, or map it: "
                f"dataset.columns.{missing[0]}=YOUR_HEADING"
            )
        plain = [_plain(heading) for heading in header]
        if twice := [header[index] for index in positions.values() if plain.count(plain[index]) > 1]:
            raise UserError(f"{self.file} has two columns called {twice[0]!r}. Rename or remove one.")

    def raise_problems(self) -> None:
        if self.problems:
            lines = [f"  row {number}: {problem}" for number, problem in sorted(self.problems)[:_MOST_LISTED]]
            more = [f"  and {len(self.problems) - _MOST_LISTED} more"] * (len(self.problems) > _MOST_LISTED)
            raise UserError(
                "\n".join([f"{self.file} has {len(self.problems)} problem(s), so nothing was run:", *lines, *more])
            )
