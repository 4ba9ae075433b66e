"""Images that lie inside a table. They are written to the cache once, under a hash of their bytes."""

import base64
import binascii
import hashlib
import os
import re
from pathlib import Path

from backends.cache import cache_folder
from backends.errors import UserError

_BASE64 = re.compile(r"data:image/[\w.+-]+;base64,|(?=(?:/9j/|iVBORw0KGgo)[A-Za-z0-9+/\s]{60})")
"""The start of a data URL, or of a JPEG or a PNG in base64."""


class ImageStore:
    def __init__(self) -> None:
        self._folder = str((cache_folder() / "datasets" / "embedded").absolute())
        self._last = b"", ""

    def keep(self, data: bytes) -> str:
        """The path of a file with these bytes."""
        if data != self._last[0]:  # A table repeats an image for each of its questions.
            path = os.path.join(self._folder, hashlib.sha256(data).hexdigest()[:20])
            if not os.path.exists(path):
                write_whole(Path(path), data)
            self._last = data, path
        return self._last[1]

    def path_of(self, cell: str) -> str | None:
        """The file of a cell that holds an image itself, or a path that `keep` gave."""
        if cell.startswith(self._folder):
            return cell
        if not (start := _BASE64.match(cell)):
            return None
        try:
            return self.keep(base64.b64decode(cell[start.end() :]))
        except (binascii.Error, ValueError) as error:
            raise UserError("The image's base64 is damaged. A spreadsheet cuts a cell at 32,767 characters.") from error


def write_whole(file: Path, data: bytes) -> None:
    """Two runs may write the same file at once, so each has a draft of its own. Only the owner can read it."""
    draft = file.with_name(f".{os.getpid()}-{id(data)}")
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft.touch(mode=0o600)
        draft.write_bytes(data)
        draft.replace(file)
    except OSError as error:
        raise UserError(
            f"{file} cannot be written: {error.strerror or error}. Free some space, or move MCCOT_CACHE."
        ) from error
