"""Turns a user's file into text."""

import logging
import re
from pathlib import Path

import chardet

from backends.errors import UserError
from backends.limits import MAX_TABLE_BYTES, check_file

logger = logging.getLogger(__name__)

# What editors and Excel write. Left to choose among all encodings, the library reads a few accents as another script.
_ENCODINGS = "ascii utf-8 utf-8-sig utf-16 utf-32 cp1250 cp1251 cp1252 cp1254 cp932 cp949 gb18030".split()


def read_text(file: Path, kind: str) -> str:
    text, doubt = decode(file, kind)
    if doubt:
        logger.warning("%s", doubt)
    return text


def decode(file: Path, kind: str, encoding: str | None = None, setting: str | None = None) -> tuple[str, str | None]:
    """The text, and a warning if its encoding was a guess. `setting` is where a user can name the encoding."""
    check_file(file, kind, MAX_TABLE_BYTES)
    data = file.read_bytes()
    used = (
        encoding or chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)["encoding"] or "utf-8"
    )
    remedy = f", or name its encoding, as in {setting}=cp1250" if setting else ""
    try:
        text = data.decode(used).removeprefix("\ufeff")
    except LookupError as error:
        raise UserError(f"{setting or 'encoding'}={used} is unknown. Name one such as utf-8 or cp1250.") from error
    except UnicodeError as error:
        raise UserError(
            f"The {kind} {file} is not text in {encoding or 'a known encoding'}. Save it as UTF-8{remedy}."
        ) from error
    if encoding or used.lower().startswith("utf") or text.isascii():
        return text, None
    at = next(re.finditer(r"[^\x00-\x7f]", text)).start()
    word = re.split(r"\W", text[max(at - 20, 0) : at])[-1] + text[at] + re.split(r"\W", text[at + 1 : at + 20])[0]
    return text, (
        f"The {kind} {file} is not UTF-8. Its encoding was guessed to be {used}, in which it says {word!r}. "
        f"If that is wrong, save it as UTF-8{remedy}."
    )
