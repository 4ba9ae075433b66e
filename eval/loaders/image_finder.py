"""Finds the file that an image cell means."""

import os
import re
import unicodedata
from functools import cache
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from backends.errors import UserError

_HINT = "Name the folder that holds it with dataset.images="


class ImageFinder:
    """Paths start from `base`. With `folder`, images are found by file name anywhere below it."""

    def __init__(self, base: Path, folder: Path | None) -> None:
        if folder and not folder.is_dir():
            raise UserError(f"dataset.images={folder} is not a folder. Check the path.")
        self._root = (folder or base).absolute()
        self._by_name: dict[str, list[Path]] | None = None
        self._listing = cache(_listing)
        if folder:
            self._by_name = {}
            for parent, _, names in os.walk(self._root):
                for name in names:
                    self._by_name.setdefault(_folded(name), []).append(Path(parent, name))

    def find(self, cell: str) -> tuple[Path, str]:
        """The file, and its name for the record, which is the same however the cell spells it."""
        text = cell.strip('"').replace("\\", "/")  # Windows' "Copy as path" adds quotes.
        if not text:
            raise UserError("The image is empty.")
        if re.match(r"[a-z][a-z0-9+.-]+://", text, re.IGNORECASE):
            if self._by_name is None and not text.lower().startswith("file:"):
                raise UserError(f"{cell} is a web address, and those are never fetched. {_HINT}")
            text = unquote(urlsplit(text).path)
        file = self._by_path(text) if self._by_name is None else self._among(self._by_name, text)
        file = Path(os.path.normpath(file))
        return file, (file.relative_to(self._root) if file.is_relative_to(self._root) else file).as_posix()

    def _by_path(self, text: str) -> Path:
        file = self._root / os.path.expanduser(text)
        if not os.path.isfile(file):  # Windows and macOS ignore case, so a file typed there may not match here.
            found = Path(file.anchor)
            for part in file.parts[1:]:
                alike = self._listing(found).get(_folded(part), [])
                found /= alike[0] if len(alike) == 1 else part
            if not os.path.isfile(found):
                raise UserError(f"The image {text} was not found in {self._root}. {_HINT}")
            return found
        return file

    def _among(self, by_name: dict[str, list[Path]], text: str) -> Path:
        parts = [_folded(part) for part in PurePosixPath(text).parts] or [""]
        files = by_name.get(parts[-1])
        if not files:
            raise UserError(f"The image {PurePosixPath(text).name} is not in {self._root}.")
        # Series folders reuse names such as IM0001, so the cell's own folders decide.
        for depth in range(2, len(parts) + 1):
            files = [
                file for file in files if [_folded(part) for part in file.parts[-depth:]] == parts[-depth:]
            ] or files
        files = [file for file in files if file == self._root / text] or files
        if len(files) > 1:
            raise UserError(
                f"{len(files)} files are called {files[0].name}, such as {files[0]} and {files[1]}. Add its folder "
                "to the cell."
            )
        return files[0]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _listing(folder: Path) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for name in os.listdir(folder) if os.path.isdir(folder) and os.access(folder, os.R_OK) else ():
        names.setdefault(_folded(name), []).append(name)
    return names
