"""A benchmark's download, whose files may still be in their zip archives."""

import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from backends.cache import cache_folder
from backends.errors import UserError
from backends.limits import MAX_IMAGE_BYTES, MAX_TABLE_BYTES, check_size
from eval.loaders.embedded import write_whole
from eval.records import fingerprint


def find_below(root: Path, *patterns: str, depths: Iterable[int] = range(4)) -> list[Path]:
    """Archives unpack into a folder of their own, such as pvqa/, so a file may lie a few levels down."""
    for depth in depths:
        for pattern in patterns:
            if found := sorted(filter(_is_real, root.glob("*/" * depth + pattern))):
                return found
    return []


def check_inside(image: str) -> str:
    """A benchmark is someone else's file, and must not name the user's own images."""
    parts = image.replace("\\", "/").split("/")
    if not parts[0] or ".." in parts or ":" in parts[0]:
        raise ValueError(f"the image path {image} leaves its folder")
    return image


def _is_real(path: PurePosixPath | Path) -> bool:
    """macOS adds a twin to each file that it zips."""
    return not path.name.startswith("._") and "__MACOSX" not in path.parts


class Archive:
    """A zip file whose images are unpacked into the cache as they are needed."""

    def __init__(self, file: Path) -> None:
        self.file = file
        state = file.stat()
        self.folder = (
            cache_folder() / "datasets" / fingerprint([str(file.resolve()), state.st_size, state.st_mtime])
        ).absolute()

    def texts(self, pattern: str) -> Iterator[tuple[str, bytes]]:
        """The name and content of each entry whose path ends in `pattern`."""
        with self._opened() as zipped:
            suffix = PurePosixPath(pattern).suffix
            for name in sorted(name for name in zipped.namelist() if name.endswith(suffix)):
                if (path := PurePosixPath(name)).match(pattern) and _is_real(path):
                    check_size(zipped.getinfo(name).file_size, f"Unpacked, {name}", MAX_TABLE_BYTES)
                    yield path.name, zipped.read(name)

    def unpack(self, paths: Iterable[str]) -> None:
        """`paths` lie in `folder`. The entry for each may lie a few folders down, and one that is absent is passed."""
        inside = os.path.join(self.folder, "")
        wanted = {path.removeprefix(inside) for path in paths if not os.path.exists(path)}
        if not wanted:
            return
        with self._opened() as zipped:
            for entry in zipped.infolist():
                for name in {entry.filename.split("/", depth)[-1] for depth in range(3)} & wanted:
                    check_size(entry.file_size, f"Unpacked, {entry.filename}", MAX_IMAGE_BYTES)
                    write_whole(self.folder / name, zipped.read(entry))
                    wanted.remove(name)

    @contextmanager
    def _opened(self) -> Iterator[zipfile.ZipFile]:
        try:
            with zipfile.ZipFile(self.file) as zipped:
                yield zipped
        except (zipfile.BadZipFile, OSError, EOFError, RuntimeError, zlib.error) as error:
            raise UserError(f"{self.file} cannot be unpacked ({error}). Download it again.") from error
