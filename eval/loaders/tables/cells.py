"""A cell of a table: text, which may also be a list or a mapping."""

import ast
import json
import math
import re
from contextlib import suppress
from datetime import datetime, time
from typing import Any

from backends.errors import UserError
from backends.logs import quietly

# The closing quote is optional, so that a search never starts again inside an unclosed one.
_QUOTED = re.compile(r"""('(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?)(\s+(?=['"]))?""", re.DOTALL)
_PLAIN_LIST = re.compile(r"\[(?:'[^'\\]*+',?\s*+)++\]")
_STRAIGHT_QUOTES = str.maketrans("“”„‘’", '"""\'\'')
_LONGEST_LITERAL = 200_000
_TRUTHS = dict.fromkeys("true wahr vrai verdadero verdadeiro vero waar sant prawda истина".split(), "yes")
_TRUTHS |= dict.fromkeys("false falsch faux falso onwaar falskt fałsz ложь".split(), "no")


class Nested(str):
    """The text of a list or a mapping, which still has its parts."""

    value: Any


def cell_of(value: Any) -> str:
    if isinstance(value, Nested):
        return value
    if not isinstance(value, (list, dict)):
        return text_of(value)
    cell = Nested(text_of(value))
    cell.value = value
    return cell


def text_of(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float):
        return f"{value:.15g}"
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if isinstance(value, list):
        return ", ".join(map(text_of, value))
    return str(value).strip()


def structure(cell: Any) -> list[Any] | dict[Any, Any] | None:
    """The list or mapping in a cell. In a flat file it stands as JSON, Python or NumPy writes it."""
    value = cell.value if isinstance(cell, Nested) else cell
    if isinstance(value, str) and value[:1] + value[-1:] in ("[]", "{}") and len(value) <= _LONGEST_LITERAL:
        value = _parsed(value)
    return value if isinstance(value, (list, dict)) else None


def _parsed(text: str) -> Any:
    if _PLAIN_LIST.fullmatch(text):  # The usual case, at a tenth of the cost.
        return text.split("'")[1::2]
    for source in (text, text.translate(_STRAIGHT_QUOTES)):
        with suppress(ValueError, RecursionError):
            return json.loads(source, parse_int=str, parse_float=str, strict=False)
        # NumPy writes no commas, and Python would join its items into one.
        source = _QUOTED.sub(lambda match: match[1] + "," * bool(match[2]), source)
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError), quietly():
            return ast.literal_eval(source)
    return None


def listed(cell: str) -> list[str] | None:
    """The items of a cell that is written as a list, or None if it is plain text."""
    value = structure(cell)
    if isinstance(value, list) and not any(isinstance(item, (list, dict)) for item in value):
        return [text_of(item) for item in value]
    if value is not None or re.match(r"""[\[{]\s*['"“‘]""", cell):
        raise UserError(f'{shortened(cell)!r} is not a list of texts. Write it as ["one", "two"] or as one|two.')
    if re.fullmatch(r"\[[^\[\]]*\]", cell):
        return [item.strip() for item in cell[1:-1].split("|" if "|" in cell else ",")]
    return None


def plain(heading: str) -> str:
    """A heading without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", heading[:100].casefold())


def truth(cell: str) -> str | None:
    """ "yes" or "no" for a logical value, as a spreadsheet saves it in its language."""
    return _TRUTHS.get(cell.casefold())


def shortened(text: str, most: int = 120) -> str:
    """For a message."""
    return text if len(text) <= most else f"{text[:most]}..."
