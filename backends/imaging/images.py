"""From a file, a PIL image or an array to the pixels that a model is shown."""

import base64
import hashlib
import io
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, UnidentifiedImageError

from backends.errors import UserError
from backends.imaging.windows import Pixels, parse_window
from backends.limits import MAX_IMAGE_BYTES, MAX_PIXELS, check_file

ImageSource = str | os.PathLike[str] | Image.Image | Pixels

# Our own, lower limit refuses these images before they are decoded.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@dataclass(frozen=True)
class View:
    """How images are shown. conf/common.yaml explains each setting."""

    window: str | Sequence[float] | None = None
    frame: int | None = None
    max_side: int = 2048

    def __post_init__(self) -> None:
        parse_window(self.window)
        for name, value in (("frame", 1 if self.frame is None else self.frame), ("max_side", self.max_side)):
            if not isinstance(value, int) or value < 1:
                raise UserError(f"image.{name} must be a whole number from 1 up, not {value!r}.")


@dataclass(frozen=True)
class Scan:
    """An image, ready for a model."""

    url: str = field(repr=False)
    """A PNG of the pixels alone, as a data URL."""
    details: dict[str, Any]
    """`window`, `frame`, `frames`, `size`, and `sha256`, a hash of the pixels."""
    more_urls: tuple[str, ...] = field(default=(), repr=False)
    """A volume's slices after the first."""

    @property
    def urls(self) -> tuple[str, ...]:
        return self.url, *self.more_urls


def load_scan(source: ImageSource, view: View | None = None) -> Scan:
    image, details = render(source, view or View())
    digest = hashlib.sha256(repr(image.size).encode() + image.tobytes()).hexdigest()
    return Scan(png_url(image), {**details, "size": list(image.size), "sha256": digest})


def render(source: ImageSource, view: View) -> tuple[Image.Image, dict[str, Any]]:
    """An 8-bit grey or RGB image, and how it was made. Raises UserError, naming the file and the cause."""
    from backends.imaging import rasters

    window = parse_window(view.window)
    try:
        if isinstance(source, Image.Image):
            image, details = rasters.from_pil(source, window)
        elif isinstance(source, (str, os.PathLike)):
            image, details = _read_file(Path(source).expanduser(), window, view.frame)
        else:
            image, details = rasters.from_array(np.asarray(source), window)
    except UserError:
        raise
    except Exception as error:  # Decoders raise all sorts for a damaged file.
        name = f"The image {source}" if isinstance(source, (str, os.PathLike)) else "The image"
        raise UserError(f"{name} cannot be read: {_cause(error)}.") from error
    height = image.height * details.pop("pixel_aspect", 1.0)
    scale = min(1.0, view.max_side / max(image.width, height))
    size = max(1, round(image.width * scale)), max(1, round(height * scale))
    image = image.resize(size, Image.Resampling.LANCZOS, reducing_gap=3.0)
    if image.mode == "RGB" and not np.ptp(np.asarray(image), axis=2).any():
        image = image.getchannel("R")  # The same pixels in a third of the bytes.
    return image, {"frame": 1, "frames": 1, **details}


def png_url(image: Image.Image) -> str:
    bare = Image.frombytes(image.mode, image.size, image.tobytes())  # No EXIF, profile or text comes along.
    encoded = io.BytesIO()
    bare.save(encoded, "PNG", compress_level=3)
    return "data:image/png;base64," + base64.b64encode(encoded.getvalue()).decode()


def _read_file(file: Path, window: tuple[float, float] | None, frame: int | None) -> tuple[Image.Image, dict[str, Any]]:
    from backends.imaging import dicom, rasters

    check_file(file, "image", MAX_IMAGE_BYTES)
    with file.open("rb") as stream:
        head = stream.read(132)
    # Old DICOM files lack the preamble and start with a tag of group 2 or 8.
    if head[128:] == b"DICM" or head[:2] in (b"\x02\x00", b"\x08\x00", b"\x00\x08"):
        levels, details = dicom.read_dicom(file, window, frame)
        return Image.fromarray(levels), details
    return rasters.read_raster(file, head, window, frame)


def _cause(error: Exception) -> str:
    if isinstance(error, UnidentifiedImageError):
        return "it is not a PNG, JPEG, TIFF, BMP, WebP, GIF or DICOM image"
    if isinstance(error, Image.DecompressionBombError):
        return f"it is over the limit of {MAX_PIXELS:,} pixels. Crop it or scale it down"
    return " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__


def source_digest(path: str) -> str:
    """A hash of the bytes of an image's file."""
    with Path(path).open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
