"""Tells a file's format by its first bytes, since scanners and archives name files as they like."""

import os
import re
import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from backends.limits import MAX_FRAMES, MAX_ZIP_BYTES

HEAD_BYTES = 348
_WHOLE_STUDY = re.compile(r"\.(nii|nii\.gz|nrrd|nhdr|mha|mhd|npy|svs|ndpi|mrxs|tiff?)$", re.IGNORECASE)
_LARGEST_AFFINE = 256
"""Bytes of a .npy file. An .npz often keeps the spacing or the affine beside its volume."""
_DATA_FILE = re.compile(rb"^\s*(?:data ?file:|ElementDataFile\s*[=:])\s*(.*?)\s*$", re.MULTILINE | re.IGNORECASE)


def read_head(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(HEAD_BYTES)


def is_dicom(head: bytes) -> bool:
    # Old DICOM files lack the preamble and start with a tag of group 2 or 8.
    return head[128:132] == b"DICM" or head[:2] in (b"\x02\x00", b"\x08\x00", b"\x00\x08")


def is_gzip(head: bytes) -> bool:
    return head.startswith(b"\x1f\x8b")


def is_nifti(head: bytes) -> bool:
    return head[344:348] == b"n+1\0" or head[4:8] == b"n+2\0"


def is_still(head: bytes) -> bool:
    """A JPEG, or a PNG that is not animated."""
    return head.startswith((b"\xff\xd8", b"\x89PNG")) and b"acTL" not in head


def is_tiff(head: bytes) -> bool:
    return head.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"))


def is_zip(head: bytes) -> bool:
    return head.startswith((b"PK\3\4", b"PK\5\6"))


def is_video(head: bytes) -> bool:
    return head[8:12] == b"AVI " or (head[4:8] == b"ftyp" and head[8:12] not in (b"heic", b"heix", b"mif1", b"avif"))


def is_nrrd_or_metaimage(head: bytes) -> bool:
    return head.startswith(b"NRRD000") or bool(re.search(rb"^(ObjectType|NDims) *=", head, re.MULTILINE))


def located(path: str | os.PathLike[str]) -> Path:
    """A DICOMDIR stands for its folder."""
    path = Path(path).expanduser()
    return path.parent if path.name.upper() == "DICOMDIR" and path.is_file() else path


def files_in(path: Path) -> list[Path]:
    """In and below a folder, without hidden ones. A file is its own list."""
    files: list[Path] = [path] if path.is_file() else []
    for parent, folders, names in os.walk(path):
        folders[:] = [name for name in folders if not name.startswith(".")]
        files += [Path(parent, name) for name in names if not name.startswith(".")]
        if len(files) > MAX_FRAMES:
            raise ValueError(f"it holds over {MAX_FRAMES:,} files. Name the folder of one series")
    return sorted(files)


def dicom_files(path: Path) -> list[Path]:
    """Also those that only their name calls DICOM, so that a damaged slice is noticed."""
    return [
        file
        for file in files_in(path)
        if file.suffix.lower() in (".dcm", ".ima") or (file.is_file() and is_dicom(read_head(file)))
    ]


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """For a zip, its one volume or slide, or else a private folder with all. Any other path stays."""
    if not (path.is_file() and is_zip(head := read_head(path)) and not is_dicom(head)):
        yield path
        return
    with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory(prefix="mccot-") as folder:
        members = archive.infolist()
        if len(members) > MAX_FRAMES or sum(member.file_size for member in members) > MAX_ZIP_BYTES:
            raise ValueError(
                f"it is over the limit of {MAX_FRAMES:,} files and {MAX_ZIP_BYTES // 2**30} GB unpacked. Zip one study"
            )
        seen = Counter[str]()
        for member in members:  # A zip that was made without its folders has several files of one name.
            seen[name := member.filename.casefold()] += 1
            archive.extract(member, Path(folder, str(seen[name])))
        files = files_in(Path(folder))
        whole = [file for file in files if len(files) == 1 or _WHOLE_STUDY.search(file.name)]
        whole = [file for file in whole if file.suffix != ".npy" or file.stat().st_size > _LARGEST_AFFINE] or whole
        yield whole[0] if len(files) == 1 or (len(whole) == 1 and not dicom_files(Path(folder))) else Path(folder)


def text_header(file: Path) -> bytes:
    """Of a NRRD or MetaImage file."""
    with file.open("rb") as stream:
        return stream.read(2**20)


def data_files(file: Path) -> list[Path]:
    """The file that a detached NRRD or MetaImage header names. An uploaded header must not reach any other."""
    if not is_nrrd_or_metaimage(read_head(file)):
        return []
    names = {os.fsdecode(name) for name in _DATA_FILE.findall(text_header(file))}
    files = [file.parent / name for name in sorted(names) if name.upper() != "LOCAL"]
    if any(os.path.dirname(os.path.normpath(name)) for name in names) or not all(map(Path.is_file, files)):
        raise ValueError("its pixels must be in one file beside it, which its header names")
    return files
