"""A benchmark's files: in the user's download or fetched from the hub, and perhaps still in their zip archives."""

import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from backends.cache import cache_folder
from backends.errors import UserError
from backends.limits import MAX_IMAGE_BYTES, MAX_TABLE_BYTES, check_size
from backends.redaction import describe_error
from eval.loaders.tables.embedded import write_whole
from eval.records import fingerprint


class NotThere(Exception):
    """The download lacks the file that is named."""


def fetch(repository: str, patterns: list[str], address: str) -> Path:
    """The folder that holds these files of a dataset. `repository` is a hub id, or a folder of the same shape."""
    if Path(repository).is_dir():
        return Path(repository)
    from huggingface_hub import snapshot_download

    # A split has several files, so only this mark shows that an earlier download was whole.
    mark = cache_folder() / "datasets" / f"fetched-{fingerprint([repository, patterns])}"
    with suppress(OSError):
        if all(any(Path(mark.read_text("utf-8")).glob(pattern)) for pattern in patterns):
            return Path(mark.read_text("utf-8"))
    try:
        folder = Path(snapshot_download(repository, repo_type="dataset", allow_patterns=patterns))
    except Exception as error:
        raise UserError(
            f"The dataset {repository} could not be read from the hub ({describe_error(error, 200)}). Fetch the "
            f"official download from {address} and pass its folder as dataset.path=."
        ) from error
    write_whole(mark, str(folder).encode())
    return folder


class Download:
    """`root` is the download's folder, or one of its files."""

    def __init__(self, root: Path) -> None:
        self.root = root.absolute()
        self.archive: Archive | None = None
        """Holds the images, and is too large to unpack for a sample."""
        self.notes: list[str] = []

    def files(self, *patterns: str) -> list[Path]:
        if self.root.is_file() and any(self.root.match(Path(own).name) for own in patterns):
            return [self.root]
        if found := find_below(self.root.parent if self.root.is_file() else self.root, *patterns):
            return found
        raise NotThere(" or ".join(patterns))

    def images(self, parent: Path, name: str, archive: str) -> Path:
        """The folder `name`, or the one into which its images are unpacked while they are in their archive."""
        for folder in (parent / name / name, parent / name, parent / Path(archive).stem / name):
            if folder.is_dir():
                return folder
        if not (parent / archive).is_file():
            raise NotThere(f"{name}/ or {archive}")
        self.archive = Archive(parent / archive)
        return self.archive.folder


def find_below(root: Path, *patterns: str, depths: Iterable[int] = range(4)) -> list[Path]:
    """Archives unpack into a folder of their own, such as pvqa/, so a file may lie a few levels down."""
    for depth in depths:
        for pattern in patterns:
            if found := sorted(filter(_is_real, root.glob("*/" * depth + pattern))):
                return found
    return []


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
