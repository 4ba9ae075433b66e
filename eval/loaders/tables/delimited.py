"""Reads CSV and its relatives."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from backends.limits import MAX_ROWS, MAX_TABLE_BYTES
from eval.loaders.tables.table import HeaderScore, Table, count_rows, with_header

_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_START = 100_000
"""The characters by which the separator is chosen."""
_HEADLESS = {
    (2, 1): ["image", "question"],
    (3, 1): ["image", "question", "answer"],
    (3, 2): ["image", "category", "question"],
    (4, 2): ["image", "category", "question", "answer"],
}
"""VQA-Med's layouts, by the number of cells and the place of the question."""
csv.field_size_limit(MAX_TABLE_BYTES)


def read_delimited(text: str, header_score: HeaderScore) -> Table:
    headers = {mark: with_header(_rows(text[:_START], mark), header_score).header for mark in ",;\t|"}
    scores = {mark: header_score(header) for mark, header in headers.items()}
    separator = max(scores, key=lambda mark: (scores[mark], len(headers[mark])))
    if text.count("\n") + text.count("\r") > MAX_ROWS:
        count_rows(filter(any, csv.reader(_lines(text), delimiter=separator, skipinitialspace=True)))
    if not scores[separator] and (headless := _read_headless(text, "|") or _read_headless(text, "\t")):
        return headless
    table = with_header(_rows(text, separator), header_score)
    width = max((index + 1 for index, name in enumerate(table.header) if name), default=0)
    odd_quotes = text.count('"') % 2
    for number, cells in table.rows:
        if any(cells[len(table.header) :]):
            table.problems.append(
                (number, f"has more cells than the header. Put quotes around text that holds {separator!r}")
            )
        # An unclosed quote swallows the rows below it into one cell.
        elif len(cells) < width or odd_quotes:
            if any(line.count(separator) >= max(width - 1, 1) for cell in cells for line in cell.splitlines()[1:]):
                table.problems.append((number, "opens a quote that is never closed"))
    return table


def _lines(text: str) -> Iterator[str]:
    """`io.StringIO` would copy the text, at four bytes a character."""
    return (line[0] for line in _LINE.finditer(text))


def _rows(text: str, separator: str, quote: str | None = '"') -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(_lines(text), delimiter=separator, quotechar=quote, skipinitialspace=True)
    return ((number, [cell.strip() for cell in cells]) for number, cells in enumerate(reader, 1))


def _read_headless(text: str, separator: str) -> Table | None:
    """A file in one of VQA-Med's layouts. Its question marks tell which."""
    start = [cells for _, cells in islice(_rows(text[:_START], separator, None), 200) if any(cells)]
    shapes = Counter((len(cells), at) for cells in start for at, cell in enumerate(cells) if cell.endswith("?"))
    shape = max(_HEADLESS, key=shapes.__getitem__)
    if shapes[shape] * 2 <= len(start):
        shape = 4, 2  # With no question marks, only the full layout is told: an id, one word, and a sentence.
        if not start or not all(len(own) == 4 and " " not in own[0] + own[1] and " " in own[2] for own in start[:50]):
            return None
    if not re.search(r"\d", start[0][0]) and not any(cell.endswith("?") for cell in start[0]):
        return None  # A header, under names that are not known.
    header = _HEADLESS[shape]
    if shape[1] == 2 and all(cells[0].isdigit() and re.search(r"\d", "".join(cells[1:2])) for cells in start):
        header = ["id", "image", *header[2:]]  # The layout of 2018.
    table = Table(header, [], headless=True)
    for number, cells in _rows(text, separator, None):
        if len(cells) == len(header):
            table.rows.append((number, cells))
        elif any(cells):
            table.problems.append((number, f"has {len(cells)} cells, where the other rows have {len(header)}"))
    table.notes.append(
        f"The file has no header, and was read as VQA-Med's are: {', '.join(header)}, with # between right answers. "
        "If that is wrong, add a header."
    )
    return table
