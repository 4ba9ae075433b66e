"""Files that a browser sends. They are declared first, so that a limit refuses them before a byte is stored."""

import secrets
import shutil
import tempfile
import zipfile
from collections.abc import AsyncIterator, Sequence
from pathlib import Path, PurePosixPath

from pydantic import BaseModel, NonNegativeInt

from backends.errors import UserError

_LEFTOVERS = ("__MACOSX", "Thumbs.db", "desktop.ini")


class Declared(BaseModel):
    name: str
    """With its folders, as the browser gives it."""
    size: NonNegativeInt


class Limits(BaseModel):
    files: int
    gigabytes: int

    def check(self, sizes: Sequence[int], folder: Path) -> None:
        if len(sizes) > self.files or sum(sizes) > self.gigabytes * 2**30:
            raise UserError(
                f"These are {len(sizes):,} files with {sum(sizes) / 2**30:,.1f} GB. The page takes at most "
                f"{self.files:,} files and {self.gigabytes} GB at once."
            )
        if sum(sizes) > shutil.disk_usage(folder).free:
            raise UserError("The server's disk has no room for these files.")


class Upload:
    """In a new folder under `parent`, which only the server's user can read."""

    def __init__(self, parent: Path, files: Sequence[Declared], limits: Limits) -> None:
        limits.check([file.size for file in files], parent)
        places = _distinct([_relative(file.name) for file in files])
        self.id, self._limits = secrets.token_hex(8), limits
        self.folder = Path(tempfile.mkdtemp(prefix="upload-", dir=parent))
        self.missing = {at: (self.folder / own, files[at].size) for at, own in enumerate(places) if own}
        """The place and size of each file that is still to come, by its number."""

    @staticmethod
    def known(upload: "Upload | None", id_: str | None) -> "Upload":
        if not upload or upload.id != id_:
            raise UserError("These files were replaced by others while they were sent.")
        return upload

    async def receive(self, number: int, chunks: AsyncIterator[bytes]) -> None:
        if number not in self.missing:  # Its receipt was lost with the connection.
            return
        file, size = self.missing[number]
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("wb") as stream:
            async for chunk in chunks:
                if stream.tell() + len(chunk) > size:
                    break
                stream.write(chunk)
            if stream.tell() != size:
                raise UserError(f"{file.name} changed while it was sent. Choose it again.")
        self.missing.pop(number, None)

    def files(self) -> list[Path]:
        """Once all have come. A zip that came alone is unpacked."""
        if self.missing:
            raise UserError("Some files did not arrive. Choose them again.")
        files = _below(self.folder)
        if len(files) == 1 and files[0].suffix.lower() == ".zip":
            self._unpack(files[0])
            files = _below(self.folder)
        if not files:
            raise UserError("There are no files in what was chosen.")
        return files

    def delete(self) -> None:
        self.missing = {}
        shutil.rmtree(self.folder, ignore_errors=True)

    def _unpack(self, file: Path) -> None:
        packed = file.rename(self.folder / ".zip")
        try:
            with zipfile.ZipFile(packed) as archive:
                members = [member for member in archive.infolist() if not member.filename.endswith(("/", "\\"))]
                self._limits.check([member.file_size for member in members], self.folder)
                for member, place in zip(members, _distinct([_relative(own.filename) for own in members]), strict=True):
                    if place:
                        (self.folder / place).parent.mkdir(parents=True, exist_ok=True)
                        with archive.open(member) as source, (self.folder / place).open("wb") as target:
                            shutil.copyfileobj(source, target)
        except (UserError, OSError):
            raise
        except Exception as error:  # Each method of compression has errors of its own.
            raise UserError(f"{file.name} is damaged or has a password. Unpack it, and choose its folder.") from error
        finally:
            packed.unlink()


def _relative(name: str) -> PurePosixPath | None:
    """None for what a file manager leaves in a folder."""
    parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
    if not parts or ".." in parts or "\0" in name:
        raise UserError(f"The name {name[:200]!r} leads out of its folder, so nothing was taken.")
    return None if any(part.startswith(".") or part in _LEFTOVERS for part in parts) else PurePosixPath(*parts)


def _distinct(places: Sequence[PurePosixPath | None]) -> list[PurePosixPath | None]:
    """Files from different folders can come under one name."""
    last = {place: at for at, place in enumerate(places)}
    return [f"copy {at}" / place if place and last[place] != at else place for at, place in enumerate(places)]


def _below(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())
