"""Joins markup, styles, scripts and data into one file."""

import base64
import gzip
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from backends.errors import UserError
from eval.files import replacing

Block = tuple[str, str]
"""A name, and base64. All data goes in so, and no text from a model or a user can become markup."""

_INCLUDE = re.compile(r"/\* include ([\w. ]+) \*/")


def write_page(out: Path, template: str, blocks: Iterable[Block]) -> None:
    markup = _INCLUDE.sub(lambda found: "\n".join(map(asset, found[1].split())), asset(template))
    head, tail = markup.split("<!-- data -->")
    with replacing(out) as draft, draft.open("w", encoding="utf-8") as page:
        page.write(head)
        page.writelines(f'<script type="text/plain" id="{name}">{data}</script>\n' for name, data in blocks)
        page.write(tail)


def packed(name: str, value: Any) -> Block:
    return name, base64.b64encode(gzip.compress(json.dumps(value).encode(), 6, mtime=0)).decode()


def page_path(text: str) -> Path:
    out = Path(text).expanduser()
    if out.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"out={text} must end in .html.")
    return out


def whole_number(name: str, text: str, least: int) -> int:
    if not text.isdecimal() or int(text) < least:
        raise UserError(f"{name} must be a whole number from {least} up, not {text!r}.")
    return int(text)


def asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")
