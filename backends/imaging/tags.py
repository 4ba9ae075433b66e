"""What a DICOM input's headers say of its patient. No pixel is decoded, and a file that cannot be read says nothing."""

import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from backends.imaging import formats
from backends.imaging.view import View
from backends.logs import quietly


def patient_id(path: str) -> str | None:
    with suppress(Exception), quietly():  # Its questions fail by themselves, with the cause.
        for file in _dicom_files(formats.located(path)):
            import pydicom

            header = pydicom.dcmread(file, force=True, stop_before_pixels=True, specific_tags=["PatientID"])
            if patient := str(header.get("PatientID") or "").strip():
                return patient
    return None


def burned_in(path: str, view: View | None = None) -> bool:
    """Whether the series that `view` shows, or without one any series, declares identifying text in its pixels."""
    with suppress(Exception), quietly(), formats.unpacked(formats.located(path)) as source:
        if files := formats.dicom_files(source):
            from backends.imaging.series import chosen_series, find_series

            found = [chosen_series(files, view, source)] if view and source.is_dir() else find_series(files)
            return any(frame.burned_in for series in found for frame in series.frames)
    return False


def _dicom_files(path: Path) -> Iterator[Path | IO[bytes]]:
    """A zip is not unpacked for this."""
    if not (path.is_file() and formats.is_zip(formats.read_head(path))):
        yield from formats.dicom_files(path)
        return
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            with archive.open(member) as stream:
                if formats.is_dicom(stream.read(formats.HEAD_BYTES)):
                    stream.seek(0)
                    yield stream
