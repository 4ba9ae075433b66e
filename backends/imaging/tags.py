"""What a DICOM input's headers say of its patient. No pixel is decoded, and a file that cannot be read says nothing."""

from contextlib import suppress
from pathlib import Path

from backends.imaging import formats
from backends.imaging.view import View
from backends.logs import quietly


def patient_id(path: str) -> str | None:
    with suppress(Exception), quietly():  # Its questions fail by themselves, with the cause.
        for file in formats.dicom_files(Path(path)):
            import pydicom

            header = pydicom.dcmread(file, force=True, stop_before_pixels=True, specific_tags=["PatientID"])
            if patient := str(header.get("PatientID") or "").strip():
                return patient
    return None


def burned_in(path: str, view: View | None = None) -> bool:
    """Whether the series that `view` shows, or without one any series, declares identifying text in its pixels."""
    with suppress(Exception), quietly():
        if files := formats.dicom_files(Path(path)):
            from backends.imaging.series import chosen_series, find_series

            found = find_series(files) if not view or Path(path).is_file() else [chosen_series(files, view, Path(path))]
            return any(frame.burned_in for series in found for frame in series.frames)
    return False
