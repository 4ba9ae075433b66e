"""Finds the files that an image cell means."""

import os
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

from backends.errors import UserError
from eval.loaders.tables.cells import Nested, listed, shortened
from eval.loaders.tables.embedded import ImageStore

Found = tuple[str, str]
"""An image's path, and its name for the record, which is the same however the cell spells it."""

_SUFFIX = re.compile(
    r"\.(?:png|jpe?g|jfif|tiff?|bmp|webp|gif|dcm|dicom|ima|nii(?:\.gz)?|nrrd|nhdr|mha|mhd|npy|zip"
    r"|svs|ndpi|mrxs|scn|bif|mp4|avi|mov)$",
    re.IGNORECASE,
)
_DIVIDERS = (r"[|\r\n]", ";", ",", r"\s")
_LONGEST_PATH = 4096


class ImageMissing(UserError):
    """The cell is sound, and its file is not there."""


def image_stem(name: str) -> str | None:
    """A file's name without its extension, if that is an image's."""
    suffix = _SUFFIX.search(name, max(len(name) - 7, 0))
    return name[: suffix.start()] if suffix else None


def image_names(cell: str) -> list[str]:
    """The images in a cell, told without looking for their files."""
    if (items := listed(cell)) is not None:
        return [item for item in items if item]
    for divider in _DIVIDERS:
        pieces = _pieces(cell, divider)
        if len(pieces) > 1 and (divider == _DIVIDERS[0] or all(map(image_stem, pieces))):
            return pieces
    return [cell] if cell else []


def _pieces(cell: str, divider: str) -> list[str]:
    return [piece for own in re.split(divider, cell) if (piece := own.strip().strip('"'))]


class ImageFinder:
    """Paths start from `base`. With `folder`, images are found by file name anywhere below it.

    An image is a file, or a folder with a DICOM series. Its extension may be left out.
    """

    def __init__(self, base: Path, folder: Path | None, group: str) -> None:
        if folder and not folder.is_dir():
            raise UserError(f"{group}images={folder} is not a folder. Check the path.")
        self._base, self._root = str(base.absolute()), str((folder or base).absolute())
        self._inside = os.path.join(self._root, "")
        self._hint = f"Name the folder that holds it with {group}images="
        self._store = ImageStore()
        self._listing = cache(_listing)
        self._found: dict[str, list[Found]] = {}
        self._by_name = _Names(_below(self._root)) if folder else None
        self._by_folders: dict[tuple[str, ...], dict[str, list[str]]] = {}
        self._first_folders: dict[str, list[str]] = {}

    def find_all(self, cell: str) -> list[Found]:
        """The images of a cell that names one or several, in order."""
        if cell not in self._found:
            self._found[cell] = self._all(cell)
        return self._found[cell]

    def find_mask(self, cell: str) -> Found:
        """By its path below the file's folder, since masks seldom lie among the images, or else as an image."""
        path = os.path.normpath(os.path.join(self._base, cell.replace("\\", "/")))
        if path.startswith(os.path.join(self._base, "")) and os.path.exists(path):
            return path, os.path.relpath(path, self._base).replace(os.sep, "/")
        try:
            return self._one(cell)
        except ImageMissing as error:
            raise UserError(f"The mask {shortened(cell)} was not found in {self._base}.") from error

    def _all(self, cell: str) -> list[Found]:
        if not re.search(r"[|;,\s\[]", cell) or (not isinstance(cell, Nested) and self._store.path_of(cell)):
            return [self._one(cell)] if cell else []
        if os.path.exists(os.path.join(self._root, cell)):  # A name may hold any of the dividers.
            return [self._one(cell)]
        if (names := image_names(cell)) != [cell]:
            return [self._one(name) for name in names]
        for divider in ";,":  # Folders and ids have no extension to tell them by.
            if len(pieces := _pieces(cell, divider)) > 1:
                with suppress(UserError):
                    return [self._one(piece) for piece in pieces]
        return [self._one(cell)]

    def _one(self, cell: str) -> Found:
        if embedded := self._store.path_of(cell):
            return embedded, os.path.basename(embedded)
        text = cell.strip('"').replace("\\", "/")  # Windows' "Copy as path" adds quotes.
        if not text:
            raise UserError("The image is empty.")
        if len(text) > _LONGEST_PATH or "\0" in text:
            raise UserError(f"{shortened(text)!r} is neither an image nor the name of one.")
        if re.match(r"[a-z][a-z0-9+.-]+://", text, re.IGNORECASE):
            if self._by_name is None and not text.lower().startswith("file:"):
                raise UserError(f"{cell} is a web address, and those are never fetched. {self._hint}")
            text = unquote(urlsplit(text).path)
        path = os.path.normpath(self._by_path(text) if self._by_name is None else self._among(self._by_name, text))
        return path, path.removeprefix(self._inside).replace(os.sep, "/")

    def _by_path(self, text: str) -> str:
        path = os.path.join(self._root, os.path.expanduser(text))
        if os.path.isfile(path):
            return path
        if os.path.normpath(path) == os.path.normpath(self._root):
            raise UserError(f"{text!r} is not the name of an image.")
        parent, name = os.path.split(path.rstrip("/"))
        alike = self._listing(self._folder(parent)).called(name)
        exact = [own for own in alike if name in (base := os.path.basename(own), image_stem(base))]
        if not alike:
            raise ImageMissing(f"The image {text} was not found in {self._root}. {self._hint}")
        return _only(exact or alike, name)

    def _folder(self, path: str) -> str:
        """Windows and macOS ignore case, so a path typed there may not match here."""
        parent, name = os.path.split(path)
        if os.path.isdir(path) or not name:
            return path
        alike = self._listing(self._folder(parent)).folders.get(_folded(name), [])
        return alike[0] if len(alike) == 1 else path

    def _among(self, names: "_Names", text: str) -> str:
        *folders, name = [part for part in text.split("/") if part not in ("", ".")] or [""]
        paths = names.called(name)
        if not paths:
            raise ImageMissing(f"The image {name} is not in {self._root}.")
        # Series folders reuse names such as IM0001, so the cell's own folders decide.
        key: tuple[str, ...] = (_folded(name),)
        for folder in map(_folded, reversed(folders) if len(paths) > 1 else ()):
            if key not in self._by_folders:
                self._by_folders[key] = _by_folder(paths, len(key))
            if folder not in self._by_folders[key]:
                break
            paths, key = self._by_folders[key][folder], (*key, folder)
        meant = os.path.normpath(os.path.join(self._root, text))
        path = _only([path for path in paths if meant in (path, image_stem(path))] or paths, name)
        # Where p1/IM1 is missing, p2/IM1 must not stand in for it.
        first = self._first_folders.setdefault(path, folders)
        if any(_folded(one) != _folded(other) for one, other in zip(first[:-3:-1], folders[:-3:-1], strict=False)):
            raise UserError(f"{text} and {'/'.join([*first, name])} would both be {path}. One of them is missing.")
        self._first_folders[path] = max(first, folders, key=len)
        return path


class _Names:
    """Paths by their last part, whatever its case."""

    def __init__(self, entries: Iterable[tuple[str, str, bool]]) -> None:
        self.folders: dict[str, list[str]] = {}
        self._files: dict[str, list[str]] = {}
        self._stems: dict[str, list[str]] = {}
        for parent, name, is_folder in entries:
            path, folded = os.path.join(parent, name), _folded(name)
            (self.folders if is_folder else self._files).setdefault(folded, []).append(path)
            if stem := not is_folder and image_stem(folded):
                self._stems.setdefault(stem, []).append(path)

    def called(self, name: str) -> list[str]:
        folded = _folded(name)
        stems, folders = self._stems.get(folded, []), self.folders.get(folded, [])
        return self._files.get(folded) or _unpacked(stems, folders)


def _unpacked(files: list[str], folders: list[str]) -> list[str]:
    """An archive or a NumPy copy does not rival the image or the folder beside it."""
    return [path for path in files if not path.lower().endswith((".zip", ".npy"))] + folders or files


def _only(paths: list[str], name: str) -> str:
    if len(paths) > 1:
        first, second = sorted(paths[:50])[:2]
        lacking = "extension" if os.path.dirname(first) == os.path.dirname(second) else "folder"
        raise UserError(
            f"{len(paths)} files are called {name}, such as {first} and {second}. Add its {lacking} to the cell."
        )
    return paths[0]


def _by_folder(paths: list[str], up: int) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for path in paths:
        groups.setdefault(_folded("".join(path.split(os.sep)[-up - 1 : -up])), []).append(path)
    return groups


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _below(root: str) -> Iterable[tuple[str, str, bool]]:
    for parent, folders, files in os.walk(root):
        yield from ((parent, name, True) for name in folders)
        yield from ((parent, name, False) for name in files)


def _listing(folder: str) -> _Names:
    parent, folders, files = next(os.walk(folder), (folder, [], []))
    return _Names([*((parent, name, True) for name in folders), *((parent, name, False) for name in files)])
