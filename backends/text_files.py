"""Turns a user's file into text."""

import logging
import os
import re
from pathlib import Path

import chardet

from backends.errors import UserError
from backends.limits import MAX_TABLE_BYTES, check_file

logger = logging.getLogger(__name__)

# What editors and Excel write. Left to choose among all encodings, the library reads a few accents as another script.
_ENCODINGS = """ascii utf-8 utf-8-sig utf-16 utf-32 cp1250 cp1251 cp1252 cp1253 cp1254 cp1255 cp1256 cp1257 mac_roman
cp850 cp866 koi8-r iso8859-2 cp874 cp932 euc_jis_2004 cp949 big5hkscs gb18030""".split()
_LIKELY = 0.8
"""An encoding is likely if the library's confidence in it is this share of its best."""
_LIKELY_IF_RARE = {"mac-roman": 0.91, "cp1257": 0.91, "cp850": 0.91, "iso8859-2": 0.91}
"""These come close on most short texts in cp1252, which is far commoner."""
_FEWEST_BYTES = 12
"""With fewer beyond ASCII, the library cannot rule out cp1252: it takes a lone Ö for Thai."""


def read_text(file: Path, kind: str, encoding: str | None = None, setting: str | None = None) -> str:
    """Refused where the likely encodings read it differently. `setting` is where a user can name the encoding."""
    check_file(file, kind, MAX_TABLE_BYTES)
    data = file.read_bytes()
    names = [encoding] if encoding else _likely_encodings(data)
    remedy = "Save it as UTF-8" + f", or name its encoding, as in {setting}={names[0]}" * bool(setting)
    try:
        text, *others = (data.decode(name).removeprefix("\ufeff") for name in names)
    except LookupError as error:
        raise UserError(f"{setting}={encoding} is unknown. Name one such as utf-8 or cp1250.") from error
    except UnicodeError as error:
        raise UserError(f"The {kind} {file} is not text in {encoding or 'a known encoding'}. {remedy}.") from error
    if other := next((own for own in others if own != text), None):
        at = len(os.path.commonprefix([text, other]))
        texts = zip(names, (text, *others), strict=True)
        readings = "".join(f"\n  {name}: {_excerpt(own, at)}" for name, own in texts)
        raise UserError(f"The {kind} {file} is not UTF-8, and can be read in several ways. {remedy}.{readings}")
    if not (encoding or names[0].startswith("utf") or text.isascii()):
        at = next(re.finditer(r"[^\x00-\x7f]", text)).start()
        logger.warning("The %s %s is not UTF-8, and was read as %s: %s", kind, file, names[0], _excerpt(text, at))
    return text


def _likely_encodings(data: bytes) -> list[str]:
    found = chardet.detect_all(data, True, max_bytes=len(data) + 1, compat_names=False, include_encodings=_ENCODINGS)
    shares = {own["encoding"] or "utf-8": own["confidence"] / (found[0]["confidence"] or 1) for own in found}
    likely = [name for name, share in shares.items() if share >= _LIKELY_IF_RARE.get(name, _LIKELY)] or ["utf-8"]
    few = not likely[0].startswith("utf") and len(data) - len(data.decode("ascii", "ignore")) < _FEWEST_BYTES
    return likely + ["cp1252"] * (few and "cp1252" not in likely and "\ufffd" not in data.decode("cp1252", "replace"))


def _excerpt(text: str, at: int) -> str:
    return repr(" ".join(text[max(at - 15, 0) : at + 30].split()))
