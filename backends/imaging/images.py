"""From a file, a folder, a PIL image or an array to the pixels that a model is shown."""

import base64
import hashlib
import io
import logging
import math
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, UnidentifiedImageError

from backends.errors import UserError
from backends.imaging import formats
from backends.imaging.view import View
from backends.imaging.windows import Pixels, parse_window
from backends.limits import MAX_IMAGE_BYTES, MAX_PIXELS, check_file
from backends.logs import quietly

ImageSource = str | os.PathLike[str] | Image.Image | Pixels
Slices = tuple[list[Image.Image], dict[str, Any]]

logger = logging.getLogger(__name__)

# Our own, lower limit refuses these images before they are decoded.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@dataclass(frozen=True)
class Scan:
    """An image, ready for a model."""

    url: str = field(repr=False)
    """A PNG of the pixels alone, as a data URL."""
    details: dict[str, Any]
    """`window`, `frame`, `frames`, `size`, and `sha256`, a hash of the pixels. A volume adds `slices`, `plane` and
    `series`, and a doubtful image adds `warnings`."""
    more_urls: tuple[str, ...] = field(default=(), repr=False)
    """A volume's slices after the first."""

    @property
    def urls(self) -> tuple[str, ...]:
        return self.url, *self.more_urls

    @property
    def nbytes(self) -> int:
        return sum(map(len, self.urls))


def load_scan(source: ImageSource, view: View | None = None) -> Scan:
    images, details = render_slices(source, view or View())
    digest = hashlib.sha256()
    for image in images:
        digest.update(repr(image.size).encode() + image.tobytes())
    for warning in details.get("warnings", ()):
        _warn_once(warning)
    first, *more = map(png_url, images)
    return Scan(first, {**details, "size": list(images[0].size), "sha256": digest.hexdigest()}, tuple(more))


def render(source: ImageSource, view: View) -> tuple[Image.Image, dict[str, Any]]:
    """One picture for people, in which a volume's slices make a grid, and how it was made."""
    images, details = render_slices(source, view)
    return _fitted(joined(images), 1.0, view.max_side), details


def render_slices(source: ImageSource, view: View) -> Slices:
    """8-bit grey or RGB images, and how they were made. Raises UserError, naming the file and the cause."""
    from backends.imaging import rasters

    with _reading(source):
        if isinstance(source, (str, os.PathLike)):
            images, details = _read_path(Path(source).expanduser(), view)
        elif isinstance(source, Image.Image):
            images, details = _one(*rasters.from_pil(source, parse_window(view.window)))
        else:
            images, details = _one(*rasters.from_array(np.asarray(source), parse_window(view.window)))
    aspect = details.pop("pixel_aspect", 1.0)
    if not details.get("warnings"):
        details.pop("warnings", None)
    return [_fitted(image, aspect, view.max_side) for image in images], {"frame": 1, "frames": 1, **details}


def list_series(path: str | os.PathLike[str]) -> dict[str, str]:
    """A folder's series, from what `image.series` calls each to a line about it. The largest comes first."""
    from backends.imaging.series import find_series

    with _reading(path), quietly():
        found = find_series(formats.dicom_files(Path(path)))
    return {series.label: str(series) for series in sorted(found, key=lambda series: -len(series.frames))}


def holds_volume(path: str | os.PathLike[str]) -> bool:
    """Whether some of a folder's DICOM images lie in a stack, as two views of a chest do not."""
    from backends.imaging.series import find_series

    with _reading(path), quietly():
        return any(len(series.places) > 1 for series in find_series(formats.dicom_files(Path(path))))


def describe(details: Mapping[str, Any]) -> str:
    """What was chosen from a file, for people. Empty for a plain image, which leaves nothing to choose."""
    parts = [f"series {details['series']}"] if details.get("series") else []
    if slices := details.get("slices"):
        kind = f"{details.get('plane') or ''} slice{'s' * (len(slices) > 1)}".strip()
        parts.append(f"{kind} {', '.join(map(str, slices))} of {details['frames']}")
    elif details.get("frames", 1) > 1:
        parts.append(f"frame {details['frame']} of {details['frames']}")
    if details.get("window"):
        parts.append(f"window: {details['window']}")
    return ". ".join(filter(None, ["; ".join(parts), " ".join(details.get("warnings", ()))]))


def joined(images: Sequence[Image.Image]) -> Image.Image:
    """Images of one size as a grid, in reading order."""
    if len(images) == 1:
        return images[0]
    columns = math.ceil(math.sqrt(len(images)))
    width, height = images[0].size
    mode = "RGB" if any(image.mode == "RGB" for image in images) else "L"
    grid = Image.new(mode, (columns * width, math.ceil(len(images) / columns) * height))
    for number, image in enumerate(images):
        grid.paste(image, (number % columns * width, number // columns * height))
    return grid


def png_url(image: Image.Image) -> str:
    bare = Image.frombytes(image.mode, image.size, image.tobytes())  # No EXIF, profile or text comes along.
    encoded = io.BytesIO()
    bare.save(encoded, "PNG", compress_level=3)
    return "data:image/png;base64," + base64.b64encode(encoded.getvalue()).decode()


def source_digest(path: str) -> str:
    """A hash of the bytes of an image's file, or of a folder's DICOM files whatever they are called."""
    if Path(path).is_dir():
        with _reading(path):
            digests = sorted(source_digest(str(file)) for file in formats.dicom_files(Path(path)))
        return hashlib.sha256("".join(digests).encode()).hexdigest()
    with Path(path).open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _read_path(path: Path, view: View) -> Slices:
    from backends.imaging import dicom, rasters

    if path.is_dir():
        return _read_series(path, formats.dicom_files(path), view)
    check_file(path, "image", MAX_IMAGE_BYTES)
    head, window = formats.read_head(path), parse_window(view.window)
    if formats.is_dicom(head):
        with quietly():
            if (view.slices or view.plane) and dicom.count_frames(dicom.open_dicom(path)) > 1:
                return _read_series(path, [path], view)
        levels, details = dicom.read_dicom(path, window, view.frame)
        return [Image.fromarray(levels)], details
    if formats.is_gzip(head) or formats.is_nifti(head):
        return _read_nifti(path, formats.is_gzip(head), view)
    image, details = rasters.read_raster(path, head, window, view.frame)
    if not view.slices or details["frames"] == 1:
        return [image], details
    numbers = view.chosen(details["frames"])
    images, details = rasters.read_pages(path, head, window, numbers)
    return images, {**details, "slices": numbers, "plane": None, "series": None}


def _read_series(path: Path, files: list[Path], view: View) -> Slices:
    from backends.imaging import series, volumes

    with quietly():
        found = series.find_series(files)
        # A file that is one series ignores the choice. In a folder, the wrong series would go unnoticed.
        wanted = view.series if path.is_dir() or len(found) > 1 else None
        levels, details = volumes.cut(series.as_volume(series.choose_series(found, wanted, path)), view)
    return [Image.fromarray(own) for own in levels], details


def _read_nifti(file: Path, packed: bool, view: View) -> Slices:
    from backends.imaging import nifti, volumes

    with quietly(), nifti.open_nifti(file, packed, view.series) as volume:
        levels, details = volumes.cut(volume, view)
    return [Image.fromarray(own) for own in levels], details


def _one(image: Image.Image, details: dict[str, Any]) -> Slices:
    return [image], details


def _fitted(image: Image.Image, pixel_aspect: float, max_side: int) -> Image.Image:
    height = image.height * pixel_aspect
    scale = min(1.0, max_side / max(image.width, height))
    size = max(1, round(image.width * scale)), max(1, round(height * scale))
    image = image.resize(size, Image.Resampling.LANCZOS, reducing_gap=3.0)
    if image.mode == "RGB" and not np.ptp(np.asarray(image), axis=2).any():
        image = image.getchannel("R")  # The same pixels in a third of the bytes.
    return image


@lru_cache(64)
def _warn_once(warning: str) -> None:
    logger.warning("%s", warning)


@contextmanager
def _reading(source: ImageSource) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # Decoders raise all sorts for a damaged file.
        name = f"The image {source}" if isinstance(source, (str, os.PathLike)) else "The image"
        raise UserError(f"{name} cannot be read: {_cause(error)}.") from error


def _cause(error: Exception) -> str:
    if isinstance(error, UnidentifiedImageError):
        return "it is not a PNG, JPEG, TIFF, BMP, WebP, GIF, DICOM or NIfTI image"
    if isinstance(error, Image.DecompressionBombError):
        return f"it is over the limit of {MAX_PIXELS:,} pixels. Crop it or scale it down"
    return " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
