"""Writes CSV and XLSX files in which text stays text."""

import csv
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from eval.files import replacing

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_CELL = 32_767
"""What a cell of Excel holds, in UTF-16 units."""
_CUT = " [CUT: the text has {:,} characters, and a cell holds fewer]"


def write_csv(file: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe. The byte-order mark is for Excel."""
    with replacing(file) as draft, draft.open("w", encoding="utf-8-sig", errors="replace", newline="") as stream:
        csv.writer(stream).writerows(
            [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row]
            for row in _grid(rows)
        )


def write_xlsx(file: Path, rows: Sequence[Mapping[str, Any]]) -> int:
    """Returns the number of texts that were too long for their cells."""
    import openpyxl

    book = openpyxl.Workbook()
    sheet, cut = book.active, 0
    sheet.title, sheet.freeze_panes = "answers", "A2"
    for row, values in enumerate(_grid(rows), 1):
        for column, value in enumerate(values, 1):
            if isinstance(value, str):
                text = _NOT_IN_XML.sub("\ufffd", value)
                if len(units := text.encode("utf-16-le")) > 2 * _CELL:
                    mark, cut = _CUT.format(len(text)), cut + 1
                    text = units[: 2 * (_CELL - len(mark))].decode("utf-16-le", "ignore") + mark
                sheet.cell(row, column, text).data_type = "s"
            else:
                sheet.cell(row, column, value)
    with replacing(file) as draft:
        book.save(draft)
    return cut


def _grid(rows: Sequence[Mapping[str, Any]]) -> Iterable[list[Any]]:
    header = list(dict.fromkeys(key for row in rows for key in row))
    yield header
    for row in rows:
        cells = (row.get(key) for key in header)
        yield [json.dumps(cell, ensure_ascii=False) if isinstance(cell, list | dict) else cell for cell in cells]
