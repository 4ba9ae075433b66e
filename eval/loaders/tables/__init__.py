"""Reads CSV, TSV, JSON, JSON Lines, XLSX and Parquet files into rows of text."""

from pathlib import Path

from backends.errors import UserError
from backends.limits import MAX_TABLE_BYTES, check_file
from backends.text_files import read_text
from eval.loaders.tables.delimited import read_delimited
from eval.loaders.tables.json_files import read_json
from eval.loaders.tables.parquet import MAX_PARQUET_BYTES, parquet_rows
from eval.loaders.tables.table import HeaderScore, Table, from_objects
from eval.loaders.tables.workbook import read_workbook

_JSON = (".json", ".jsonl", ".ndjson")
_PARQUET = (".parquet", ".pq")


def read_table(
    file: Path,
    header_score: HeaderScore,
    sheet: str | None = None,
    encoding: str | None = None,
    group: str = "dataset.",
) -> Table:
    """`group` opens the names of the settings that a message advises."""
    suffix = file.suffix.lower()
    check_file(file, "file", MAX_PARQUET_BYTES if suffix in _PARQUET else MAX_TABLE_BYTES)
    try:
        if suffix in (".xlsx", ".xlsm"):
            return read_workbook(file, header_score, sheet, group)
        if suffix in _PARQUET:
            return from_objects(enumerate(parquet_rows(file), 1))
        if suffix in (*_JSON, ".csv", ".tsv", ".tab", ".txt", ""):
            text = read_text(file, "file", encoding, f"{group}encoding")
            if suffix in _JSON:
                return read_json(text, header_score, whole=suffix == ".json")
            return read_delimited(text, header_score)
    except UserError:
        raise
    except Exception as error:  # Each library has errors of its own for a damaged file.
        raise UserError(f"{file} cannot be read as {suffix or 'CSV'}: {error}. Save it again.") from error
    raise UserError(f"{file} is in a format that is not read. Save it as CSV, TSV, JSON, JSON Lines, XLSX or Parquet.")
