"""Turns a user's file into text."""

from pathlib import Path

import chardet

from backends.errors import UserError
from backends.limits import MAX_TABLE_BYTES, check_file

# What editors and Excel write. Left to choose among all encodings, the library reads a few accents as another script.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252", "gb18030", "cp932", "cp1251"]


def read_text(file: Path, kind: str) -> str:
    check_file(file, kind, MAX_TABLE_BYTES)
    data = file.read_bytes()
    encoding = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)["encoding"]
    try:
        return data.decode(encoding or "utf-8")
    except UnicodeError as error:
        raise UserError(f"The {kind} {file} is not text in a known encoding. Save it as UTF-8.") from error
