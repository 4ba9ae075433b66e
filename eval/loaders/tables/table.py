"""Rows of text under a header, which every format is read into."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from backends.errors import UserError
from backends.limits import MAX_ROWS
from eval.loaders.tables.cells import cell_of

Rows = list[tuple[int, list[str]]]
"""Cells, with the row's number as the user's editor shows it."""
HeaderScore = Callable[[Sequence[str]], int]
"""How many of the wanted columns a row names."""

MAX_CELLS = 100_000_000
_HEADER_WITHIN = 50


@dataclass
class Table:
    header: list[str]
    rows: Rows
    problems: list[tuple[int, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What was guessed in reading it."""
    headless: bool = False
    """The file has no header, and its columns were told by their order."""


def with_header(rows: Iterable[tuple[int, list[str]]], header_score: HeaderScore) -> Table:
    """The header is the early row that scores best, so titles and notes above it do no harm."""
    filled = list(islice(((number, cells) for number, cells in rows if any(cells)), MAX_ROWS + 1))
    if not filled:
        return Table([], [])
    early = [(header_score(cells), sum(map(bool, cells)) > 1) for _, cells in filled[:_HEADER_WITHIN]]
    at = early.index(max(early))
    header = filled[at][1]
    check_rows(len(filled), len(header))
    return Table(header, [(number, cells) for number, cells in filled[at + 1 :] if cells != header])


def from_objects(numbered: Iterable[tuple[int, Any]]) -> Table:
    items = list(islice(numbered, MAX_ROWS + 1))
    objects = [(number, item) for number, item in items if isinstance(item, dict)]
    # Objects need not agree on the case of their keys.
    folded = {key: key.strip().lower() for key in dict.fromkeys(key for _, item in objects for key in item)}
    names = {folded[key]: key.strip() for _, item in reversed(objects) for key in item}
    check_rows(len(items), len(names))
    rows = []
    for number, item in objects:
        cells = {folded[key]: cell_of(value) for key, value in item.items()}
        if any(cells.values()):
            rows.append((number, [cells.get(name, "") for name in names]))
    problems = [(number, "is not an object with named fields") for number, item in items if not isinstance(item, dict)]
    return Table(list(names.values()), rows, problems)


def check_rows(count: int, columns: int = 1) -> None:
    if count > MAX_ROWS:
        raise UserError(f"The file has more than {MAX_ROWS:,} rows. Split it.")
    if count * columns > MAX_CELLS:
        raise UserError(f"The file has {count:,} rows of {columns:,} columns, over {MAX_CELLS:,} cells. Split it.")


def count_rows(rows: Iterable[Any]) -> None:
    """Refuse a file of too many rows without keeping any."""
    check_rows(sum(1 for _ in islice(rows, MAX_ROWS + 1)))
