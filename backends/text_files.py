"""Turns a user's file into text."""

from pathlib import Path

import charset_normalizer

from backends.errors import UserError
from backends.limits import MAX_TABLE_BYTES, check_file

# What editors and Excel write. Left to choose among all encodings, the library reads a few accents as another script.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "gb18030", "cp932", "cp1251"]


def read_text(file: Path, kind: str) -> str:
    check_file(file, kind, MAX_TABLE_BYTES)
    decoded = charset_normalizer.from_path(file, cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()
    if decoded is None:
        raise UserError(f"The {kind} {file} is not text in a known encoding. Save it as UTF-8.")
    return str(decoded)
