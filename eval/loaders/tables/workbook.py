"""Reads Excel's workbooks, each cell as it is shown."""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from backends.errors import UserError
from backends.limits import MAX_WORKBOOK_BYTES, check_size
from backends.logs import quietly
from eval.loaders.tables.cells import text_of
from eval.loaders.tables.table import HeaderScore, Table, with_header


def read_workbook(file: Path, header_score: HeaderScore, sheet: str | None, group: str) -> Table:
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
    tables = {page.title: with_header(_sheet_rows(page), header_score) for page in sheets}
    best = max((header_score(table.header), bool(table.rows)) for table in tables.values())
    fitting = [title for title, table in tables.items() if (header_score(table.header), bool(table.rows)) == best]
    if len(fitting) > 1 and all(best):
        raise UserError(
            f"{file} has rows to read on several sheets ({', '.join(fitting)}). Choose one with {group}sheet=."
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
    return text_of(value)
