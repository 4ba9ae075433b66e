"""Tells a file's format by its first bytes, since scanners and archives name files as they like."""

import os
from pathlib import Path

HEAD_BYTES = 348
MAX_FILES = 20_000
"""In a folder that is one volume."""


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


def is_tiff(head: bytes) -> bool:
    return head.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"))


def dicom_files(folder: Path) -> list[Path]:
    """Those in and below a folder, and those that only their name calls DICOM, so that a damaged slice is noticed."""
    files: list[Path] = [folder] if folder.is_file() else []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        files += [Path(parent, name) for name in names if not name.startswith(".")]
        if len(files) > MAX_FILES:
            raise ValueError(f"it holds over {MAX_FILES:,} files. Name the folder of one series")
    return [
        file
        for file in sorted(files)
        if file.suffix.lower() in (".dcm", ".ima") or (file.is_file() and is_dicom(read_head(file)))
    ]
