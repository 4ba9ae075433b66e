"""Writing that survives a kill or a full disk. No file is open to more people than its folder is."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

from backends.errors import StopRun, UserError

Line = TypeVar("Line", bound=Mapping[str, Any])


@contextmanager
def replacing(file: Path) -> Iterator[Path]:
    """A temporary path that becomes `file` if the block succeeds, so that `file` is never half written."""
    draft = file.with_name(f".draft-{file.name}")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        if (mode := draft.stat().st_mode & 0o777) & ~_mode_in(file.parent):
            draft.chmod(mode & _mode_in(file.parent))
        draft.replace(file)
    except OSError as error:
        raise _cannot_write(file, error) from error
    finally:
        with suppress(OSError):
            draft.unlink()


def make_private(folder: Path) -> None:
    """Leave the folder, and its files of JSON, to its owner alone."""
    for path in (folder, *folder.glob("*.json*"), *folder.glob(".lock")):
        if not path.is_symlink() and (mode := path.stat().st_mode) & 0o077:
            path.chmod(mode & 0o700)


def _mode_in(folder: Path) -> int:
    return 0o666 if folder.stat().st_mode & 0o077 else 0o600


def write_text(file: Path, text: str) -> None:
    with replacing(file) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def write_json(file: Path, value: Any) -> None:
    write_text(file, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def write_lines(file: Path, records: Iterable[Mapping[str, Any]]) -> None:
    with replacing(file) as draft, draft.open("wb") as stream:
        stream.writelines(map(_line, records))


class Journal(Generic[Line]):
    """An append-only JSON Lines file. Readers skip a half-written last line, and the next writer removes it."""

    def __init__(self, file: Path) -> None:
        self.file = file

    def entries(self) -> Iterator[tuple[int, Line]]:
        """Each record with its offset."""
        if not self.file.exists():
            return
        with self.file.open("rb") as stream:
            offset = 0
            for number, line in enumerate(stream, 1):
                try:
                    if line.strip():
                        yield offset, json.loads(line)
                except ValueError:
                    if stream.read().strip():
                        raise UserError(
                            f"Line {number} of {self.file} is damaged. Delete that line, and repeat the command."
                        ) from None
                offset += len(line)

    def at(self, offsets: Iterable[int]) -> Iterator[Line]:
        for offset in offsets:
            with self.file.open("rb") as stream:
                stream.seek(offset)
                yield json.loads(stream.readline())

    def repair(self) -> None:
        """Cut the file after its last whole record."""
        if not self.file.exists():
            return
        last = max((offset for offset, _ in self.entries()), default=None)
        with self.file.open("r+b") as stream:
            stream.seek(last or 0)
            line = b"\n" if last is None else stream.readline()
            if stream.tell() < self.file.stat().st_size:  # A whole file keeps its time of change.
                stream.truncate(stream.tell())
            if not line.endswith(b"\n"):
                stream.write(b"\n")

    def append(self, record: Line) -> None:
        size = self.file.stat().st_size if self.file.exists() else 0
        try:
            if not size:
                self.file.touch(_mode_in(self.file.parent))
            with self.file.open("ab") as stream:
                stream.write(_line(record))
        except OSError as error:
            with suppress(OSError):
                os.truncate(self.file, size)
            raise _cannot_write(self.file, error) from error


def _line(record: Mapping[str, Any]) -> bytes:
    # ASCII escapes keep lone surrogates and Unicode's line separators from breaking a line.
    return json.dumps(record).encode() + b"\n"


def _cannot_write(file: Path, error: OSError) -> StopRun:
    return StopRun(
        f"{file} cannot be written: {error.strerror or error}. Free some space or check the folder, then repeat "
        "the command."
    )
