"""Reads the CSV files that the review page saves, also after a spreadsheet has saved them."""

import glob
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from backends.errors import UserError
from eval.loaders.question_file.label_values import BLANK, NO, YES, label_text, meaning
from eval.loaders.tables import read_table
from eval.loaders.tables.cells import plain

_CODE = re.compile(r"R([0-9a-f]{8})-(\d+)", re.IGNORECASE)
_GRADES = {str(grade): grade for grade in range(1, 5)}
_COLUMNS = {"item", "grade", "grader", "comment"}
_SUFFIXES = (".csv", ".tsv", ".xlsx")
_MOST_PROBLEMS = 10


@dataclass(frozen=True)
class Mark:
    """What one person said of one answer."""

    grade: int | None
    disputed: bool
    """They hold the reference to be wrong."""
    comment: str


Marks = dict[str, Mark]
"""By the item's code."""


def grade_files(words: Sequence[str | Path]) -> list[Path]:
    """A word is a file, a folder of them, a wildcard, or several of these divided by commas."""
    files: list[Path] = []
    for word in map(str, words):
        whole = Path(word).expanduser().exists()
        for name in [word] if whole and word else [part.strip(" '\"") for part in word.strip("[]").split(",")]:
            path = Path(name).expanduser()
            found = [path] if path.exists() else [Path(own) for own in sorted(glob.glob(str(path)))]
            if path.is_dir():
                found = [
                    own for own in sorted(path.iterdir()) if own.suffix.lower() in _SUFFIXES and own.name[0] not in "~."
                ]
            if not found or not name:
                raise UserError(f"grades={name} names no file. Name the CSV file that the review page saved.")
            files += found
    return list({file.resolve(): file for file in files}.values())


def read_graders(files: Sequence[Path], encoding: str | None = None) -> dict[str, Marks]:
    """A grader goes by the name in the file, or else by the file's. Their files are joined, and must agree."""
    graders: dict[str, Marks] = {}
    for file in files:
        alike = sum(own.stem == file.stem for own in files) > 1
        for given, marks in _read(file, encoding).items():
            name = given or (str(file) if alike else file.stem)
            earlier = graders.get(name, {})
            both = [(earlier[code].grade, marks[code].grade) for code in earlier.keys() & marks.keys()]
            if changed := sum(None not in pair and pair[0] != pair[1] for pair in both):
                raise UserError(
                    f"{name} gives {changed} answers another grade in {file} than in an earlier file. If one replaces "
                    "the other, name only that. If they are two people, give each a name of their own under `grader`."
                )
            graders[name] = earlier | {code: own for code, own in marks.items() if own.grade or code not in earlier}
    return graders


def _read(file: Path, encoding: str | None) -> dict[str, Marks]:
    table = read_table(file, lambda cells: len(_COLUMNS & set(map(plain, cells))), encoding=encoding, group="")
    header = list(map(plain, table.header))
    if header.count("item") != 1 or header.count("grade") != 1:
        raise UserError(
            f"{file} needs one column `item` and one `grade`, and has: {', '.join(table.header[:12]) or 'none'}. Name "
            "the CSV file that the review page saved."
        )
    found: dict[str, Marks] = {}
    problems = list(table.problems)
    # A spreadsheet shows the apostrophe that keeps text from being a formula, and saves it.
    rows = [
        (number, dict(zip(header, (cell.removeprefix("'") for cell in cells), strict=False)))
        for number, cells in table.rows
    ]
    names = {row["grader"] for _, row in rows if row.get("grader")}
    only_name = names.pop() if len(names) == 1 else ""
    for number, row in rows:
        item, grade, flag = (row.get(name, "") for name in ("item", "grade", "referencewrong"))
        disputed = YES if flag.casefold() == "x" else meaning(flag)
        if not (code := _CODE.fullmatch(item)):
            if grade:  # Otherwise it is a note under the table.
                problems.append((number, f"has the item {item!r}, which is no code from a review page"))
        elif grade and label_text(grade) not in _GRADES:
            problems.append((number, f"has the grade {grade!r}, and not 1, 2, 3 or 4"))
        elif disputed not in (YES, NO, BLANK):
            problems.append((number, f"has {flag!r} under reference_wrong, and not yes or no"))
        else:
            mark = Mark(_GRADES.get(label_text(grade)), disputed == YES, row.get("comment", ""))
            marks = found.setdefault(row.get("grader") or only_name, {})
            if marks.setdefault(f"R{code[1].lower()}-{code[2]}", mark).grade != mark.grade:
                problems.append((number, f"gives {code[0]} a second grade"))
    if problems:
        listed = "".join(f"\n  Row {number} {problem}." for number, problem in sorted(problems)[:_MOST_PROBLEMS])
        raise UserError(f"{file} cannot be used. Mend these rows, or save it again from the review page:{listed}")
    if not any(mark.grade for marks in found.values() for mark in marks.values()):
        raise UserError(f"{file} holds no grade yet. Grade with the keys 1 to 4, and save it again.")
    return found
