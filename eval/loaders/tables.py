"""Reads CSV, TSV, JSON, JSON Lines, XLSX and Parquet files into rows of text."""

import csv
import io
import json
import math
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, time
from itertools import islice
from pathlib import Path
from typing import Any

from backends.errors import UserError
from backends.limits import MAX_ROWS, MAX_TABLE_BYTES, MAX_WORKBOOK_BYTES, check_file, check_size
from backends.quiet import quietly
from backends.text_files import read_text

Rows = list[tuple[int, list[str]]]
"""Cells, with the row's number as the user's editor shows it."""
HeaderScore = Callable[[Sequence[str]], int]
"""How many of the wanted columns a row names."""

_HEADER_WITHIN = 50
csv.field_size_limit(MAX_TABLE_BYTES)


@dataclass
class Table:
    header: list[str]
    rows: Rows
    problems: list[tuple[int, str]] = field(default_factory=list)


def read_table(file: Path, header_score: HeaderScore, sheet: str | None = None) -> Table:
    """The header is the early row that scores best, so titles and notes above it do no harm."""
    check_file(file, "file", MAX_TABLE_BYTES)
    suffix = file.suffix.lower()
    try:
        if suffix in (".xlsx", ".xlsm"):
            return _read_workbook(file, header_score, sheet)
        if suffix in (".parquet", ".pq"):
            return _read_parquet(file)
        if suffix in (".json", ".jsonl", ".ndjson"):
            return _read_json(read_text(file, "file"), whole=suffix == ".json")
        if suffix in (".csv", ".tsv", ".tab", ".txt", ""):
            return _read_delimited(read_text(file, "file"), header_score)
    except UserError:
        raise
    except Exception as error:  # Each library has errors of its own for a damaged file.
        raise UserError(f"{file} cannot be read as {suffix or 'CSV'}: {error}. Save it again.") from error
    raise UserError(f"{file} is in a format that is not read. Save it as CSV, TSV, JSON, JSON Lines, XLSX or Parquet.")


def _with_header(rows: Iterable[tuple[int, list[str]]], header_score: HeaderScore) -> Table:
    filled = list(islice(((number, cells) for number, cells in rows if any(cells)), MAX_ROWS + 1))
    _check_rows(len(filled))
    if not filled:
        return Table([], [])
    at = max(range(min(len(filled), _HEADER_WITHIN)), key=lambda index: header_score(filled[index][1]))
    header = filled[at][1]
    return Table(header, [(number, cells) for number, cells in filled[at + 1 :] if cells != header])


def _check_rows(count: int) -> None:
    if count > MAX_ROWS:
        raise UserError(f"The file has more than {MAX_ROWS:,} rows. Split it.")


def _read_delimited(text: str, header_score: HeaderScore) -> Table:
    def rows(separator: str, source: str) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(io.StringIO(source, newline=""), delimiter=separator, skipinitialspace=True)
        return ((number, [cell.strip() for cell in cells]) for number, cells in enumerate(reader, 1))

    separator = max(
        ",;\t|", key=lambda mark: header_score(_with_header(rows(mark, text[:100_000]), header_score).header)
    )
    table = _with_header(rows(separator, text), header_score)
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


def _read_workbook(file: Path, header_score: HeaderScore, sheet: str | None) -> Table:
    import openpyxl

    with zipfile.ZipFile(file) as archive:
        size = sum(entry.file_size for entry in archive.infolist() if "/media/" not in entry.filename)
    check_size(size, f"Unpacked, {file}", MAX_WORKBOOK_BYTES)
    with quietly():  # It warns of styles and extensions, which do not matter here.
        book = openpyxl.load_workbook(file, data_only=True)
    sheets = [
        page
        for page in book.worksheets
        if page.title == str(sheet) or (sheet is None and page.sheet_state == "visible")
    ]
    if not sheets:
        raise UserError(f"{file} has no sheet {sheet!r}. Its sheets are: {', '.join(book.sheetnames)}.")
    tables = {page.title: _with_header(_sheet_rows(page), header_score) for page in sheets}
    best = max((header_score(table.header), bool(table.rows)) for table in tables.values())
    fitting = [title for title, table in tables.items() if (header_score(table.header), bool(table.rows)) == best]
    if len(fitting) > 1 and best >= (2, True):
        raise UserError(
            f"{file} has questions on several sheets ({', '.join(fitting)}). Choose one with dataset.sheet=."
        )
    return tables[fitting[0]]


def _sheet_rows(page: Any) -> Iterator[tuple[int, list[str]]]:
    # Only the cells that exist: a stray format in the last row would make iter_rows() create a million.
    cells: dict[int, dict[int, str]] = {}
    for (row, column), cell in page._cells.items():
        if cell.value is not None:
            cells.setdefault(row, {})[column] = _shown(cell.value, cell.number_format)
    for merged in page.merged_cells.ranges:  # One image name, merged down over its questions.
        if top := cells.get(merged.min_row, {}).get(merged.min_col):
            for row in cells.keys() & range(merged.min_row, merged.max_row + 1):
                cells[row][merged.min_col] = top
    for row, filled in sorted(cells.items()):
        yield row, [filled.get(column, "") for column in range(1, max(filled) + 1)]


def _shown(value: Any, number_format: str) -> str:
    """A cell as Excel shows it: 7 in the format 000 is 007, and 0.5 in the format 0% is 50%."""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, (int, float)) and (digits := re.fullmatch(r"(0+)(?:\.(0+))?(%?)", number_format)):
        places = len(digits[2] or "")
        width = len(digits[1]) + places + bool(places)
        return f"{value * (100 if digits[3] else 1):0{width}.{places}f}{digits[3]}"
    return _text(value)


def _text(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float):
        return f"{value:.15g}"
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    return str(value).strip()


def _read_parquet(file: Path) -> Table:
    from pyarrow import parquet

    source = parquet.ParquetFile(file)
    _check_rows(source.metadata.num_rows)
    size = sum(source.metadata.row_group(index).total_byte_size for index in range(source.num_row_groups))
    check_size(size, f"Unpacked, {file}", MAX_TABLE_BYTES)
    return _from_objects(enumerate(source.read().to_pylist(), 1))


def _read_json(text: str, *, whole: bool) -> Table:
    def parse(source: str) -> Any:
        return json.loads(source, parse_int=str, parse_float=str, strict=False)

    try:
        content = parse(text)
    except json.JSONDecodeError as error:
        if whole and error.msg != "Extra data" and text.strip():  # JSON Lines often go by the name .json.
            raise
    else:
        if isinstance(content, dict):
            lists = [
                value for value in content.values() if isinstance(value, list) and value and isinstance(value[0], dict)
            ]
            content = lists[0] if len(lists) == 1 and whole else [content]
        return _from_objects(enumerate(content if isinstance(content, list) else [content], 1))
    objects, problems = [], []
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        try:
            if line.strip():
                objects.append((number, parse(line)))
        except json.JSONDecodeError as error:
            problems.append((number, f"is not valid JSON ({error.msg})"))
    table = _from_objects(objects)
    table.problems += problems
    return table


def _from_objects(numbered: Iterable[tuple[int, Any]]) -> Table:
    items = list(numbered)
    _check_rows(len(items))
    objects = [(number, item) for number, item in items if isinstance(item, dict)]
    # Objects need not agree on the case of their keys.
    names = {key.strip().lower(): key.strip() for _, item in reversed(objects) for key in item}
    rows = []
    for number, item in objects:
        cells = {key.strip().lower(): _text(value) for key, value in item.items()}
        if any(cells.values()):
            rows.append((number, [cells.get(name, "") for name in names]))
    problems = [(number, "is not an object with named fields") for number, item in items if not isinstance(item, dict)]
    return Table(list(names.values()), rows, problems)
