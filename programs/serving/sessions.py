"""What one open page holds: its uploads, the scans made of them, and its last answers."""

import os
import shutil
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path

from backends.errors import UserError
from backends.imaging.formats import dicom_files
from backends.imaging.images import Scan, View, holds_volume, list_series, load_scan
from eval.loaders.demo import demo_image
from programs.serving.service import Attempt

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


@dataclass
class Answered:
    attempts: list[Attempt]
    scans: list[Scan]
    view: View


@dataclass
class Session:
    scratch: Path
    images: dict[str, str] = field(default_factory=dict)
    """Names by path, in the order shown."""
    series: dict[str, str] = field(default_factory=dict)
    """If the upload is a folder of DICOM files, its series as `list_series` gives them."""
    answered: Answered | None = None
    stop: threading.Event = field(default_factory=threading.Event)
    _folder: Path | None = None
    _uploads: list[Path] = field(default_factory=list)
    _seen: tuple[View, list[Scan]] | None = None
    _lock: threading.RLock = field(default_factory=threading.RLock)

    def show_sample(self, name: str) -> None:
        with self._lock:
            self.clear()
            self.images = {SAMPLES[name][0]: name}

    def take(self, uploads: Sequence[str]) -> None:
        """Make the uploaded files this page's scan: one volume, or a few images."""
        with self._lock:
            old = self._folder, self._uploads
            self._folder, self._uploads = Path(tempfile.mkdtemp(dir=self.scratch)), list(map(Path, uploads))
            self.images, self.series, self._seen = {}, {}, None
            try:
                self._arrange(self._folder)
            finally:
                _delete(*old)

    def look(self, view: View) -> list[Scan]:
        with self._lock:
            if not self.images:
                raise UserError("There is no scan. Drop one in, or choose a sample.")
            if not self._seen or self._seen[0] != view:
                self._seen = view, [load_scan(path, view) for path in self.images]
            return self._seen[1]

    def clear(self) -> None:
        with self._lock:
            _delete(self._folder, self._uploads)
            self.images, self.series, self._folder, self._uploads, self._seen = {}, {}, None, [], None

    def without_paths(self, message: str) -> str:
        """The message with the names that the visitor knows, in place of the server's paths."""
        for path, name in self.images.items():
            message = message.replace(path, name)
        return message.replace(str(self._folder), "upload") if self._folder else message

    def _arrange(self, folder: Path) -> None:
        files = []
        # Gradio keeps equal uploads once, for everyone. A link keeps this page's alive when another page closes.
        for number, upload in enumerate(self._uploads):
            if not upload.name.startswith("."):
                files.append(link := folder / str(number) / upload.name)
                link.parent.mkdir()
                os.link(upload, link)
        slices = dicom_files(folder)
        if len(slices) > MAX_IMAGES or (len(slices) > 1 and holds_volume(folder)):
            self.series = list_series(folder)
            self.images = {str(folder): f"upload of {len(slices)} DICOM files"}
        elif len(files) > MAX_IMAGES:
            raise UserError(f"These {len(files)} files are no DICOM series. Drop in at most {MAX_IMAGES} images.")
        else:
            self.images = {str(file): file.name for file in files}


def _delete(folder: Path | None, uploads: Sequence[Path]) -> None:
    if folder:
        shutil.rmtree(folder, ignore_errors=True)
    for upload in uploads:
        with suppress(OSError):
            if upload.stat().st_nlink == 1:  # No other page has it.
                upload.unlink()
