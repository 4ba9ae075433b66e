"""What one open page holds: its scan, how that is seen, and its last answers."""

import io
import secrets
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path

from backends.errors import UserError
from backends.imaging.formats import dicom_files
from backends.imaging.images import View, holds_volume, list_series
from backends.imaging.studies import Viewer
from eval.loaders.demo import demo_image
from programs.serving.service import Attempt
from programs.serving.uploads import Upload

MAX_IMAGES = 8
"""That are no series."""
SAMPLES = {
    "Head CT": (demo_image("J2K_pixelrep_mismatch.dcm"), "Which organ is shown in this scan?"),
    "Abdomen MR": (demo_image("examples_overlay.dcm"), "Which part of the body is shown?"),
    "Spine CT": (demo_image("CT_small.dcm"), "Which bone is in the centre of the image?"),
    "Heart ultrasound": (demo_image("examples_ybr_color.dcm"), "Which organ is being examined?"),
    "Brain volume": (
        str(resources.files("nibabel") / "tests" / "data" / "anatomical.nii"),
        "What imaging modality was used to take these images?",
    ),
}
"""Real scans that ship inside pydicom and nibabel, each with a question."""
_DATA_OF_HEADER = (".raw", ".zraw")


@dataclass
class Scan:
    """One volume, or a few images."""

    names: dict[str, str]
    """By path, in the order shown."""
    notes: list[str] = field(default_factory=list)
    upload: Upload | None = None

    def series(self) -> dict[str, str]:
        """Those among which the visitor may choose."""
        return list_series(*self.names) if len(self.names) == 1 else {}

    @classmethod
    def uploaded(cls, upload: Upload) -> "Scan":
        files = [file for file in upload.files() if file.suffix.lower() not in _DATA_OF_HEADER]
        slices = dicom_files(upload.folder)
        is_export = len(files) > MAX_IMAGES or any(file.name.upper() == "DICOMDIR" for file in files)
        if (slices and is_export) or (len(slices) > 1 and holds_volume(upload.folder)):
            others = sorted(file.name for file in set(files) - set(slices))
            note = f"Only the DICOM files are used. Left out: {', '.join(others[:5])}{' and more' * (len(others) > 5)}."
            return cls({str(upload.folder): f"{len(slices)} DICOM files"}, [note] * bool(others), upload)
        if not 0 < len(files) <= MAX_IMAGES:
            raise UserError(f"These {len(files)} files are no DICOM series. Choose 1 to {MAX_IMAGES} images.")
        return cls({str(file): file.name for file in files}, upload=upload)


@dataclass
class Session:
    """Its requests take turns under `lock`. The browser numbers its questions, since requests can overtake."""

    heard: float = field(default_factory=time.monotonic)
    lock: threading.RLock = field(default_factory=threading.RLock)
    upload: Upload | None = None
    """One that is still arriving."""
    scan: Scan | None = None
    view: View = field(default_factory=View)
    view_id: str = ""
    viewers: Sequence[Viewer] = ()
    asked: str = ""
    attempts: Sequence[Attempt] = ()
    question_number: int = 0

    def replace_scan(self, scan: Scan | None) -> None:
        self.stop()
        self.close_view()
        if self.scan and self.scan.upload:
            self.scan.upload.delete()
        self.scan, self.attempts = scan, ()

    def replace_upload(self, upload: Upload | None) -> None:
        if self.upload:
            self.upload.delete()
        self.upload = upload

    def open_view(self, view: View, viewers: Sequence[Viewer]) -> None:
        self.view, self.viewers, self.view_id = view, viewers, secrets.token_hex(4)

    def close_view(self) -> None:
        for viewer in self.viewers:
            viewer.close()
        self.viewers, self.view_id = (), ""

    def slice(self, number: int) -> bytes:
        """As a PNG."""
        viewer, encoded = max(self.viewers, key=lambda own: own.count), io.BytesIO()
        if not 1 <= number <= viewer.count:
            raise UserError(f"This scan has slices 1 to {viewer.count}.")
        viewer.picture(number).save(encoded, "PNG", compress_level=1)
        return encoded.getvalue()

    def stop(self) -> None:
        for attempt in self.attempts:
            attempt.stopped = True

    def close(self) -> None:
        with self.lock:
            self.replace_upload(None)
            self.replace_scan(None)

    def names(self, scratch: Path) -> dict[str, str]:
        """What the visitor knows the server's paths by."""
        folders = {str(folder): "the upload" for folder in scratch.glob("upload-*")}
        return folders | (self.scan.names if self.scan else {})
