"""From a file, a folder, a PIL image or an array to the pixels that a model is shown."""

import base64
import hashlib
import io
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image, UnidentifiedImageError

from backends.errors import UserError
from backends.imaging import formats
from backends.imaging.view import View
from backends.imaging.windows import Pixels
from backends.limits import MAX_IMAGE_BYTES, MAX_PIXELS, check_file
from backends.logs import quietly

if TYPE_CHECKING:
    from backends.imaging.volumes import Volume

ImageSource = str | os.PathLike[str] | Image.Image | Pixels

# Our own, lower limit refuses these images before they are decoded.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@dataclass(frozen=True)
class Scan:
    """An image, ready for a model."""

    url: str = field(repr=False)
    """A PNG of the pixels alone, as a data URL."""
    details: dict[str, Any]
    """What a record stores as `scan`. docs/images.md explains the keys."""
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
    first, *more = map(png_url, images)
    return Scan(first, {**details, "size": list(images[0].size), "sha256": digest.hexdigest()}, tuple(more))


def render_slices(source: ImageSource, view: View) -> tuple[list[Image.Image], dict[str, Any]]:
    """8-bit grey or RGB images, and how they were made. Raises UserError, naming the file and the cause."""
    from backends.imaging.volumes import Slices

    with reading(source), open_volume(source, view) as volume:
        slices = Slices(volume, view)
        return slices.draw(view.chosen(slices.count))


def render(source: ImageSource, view: View) -> tuple[Image.Image, dict[str, Any]]:
    images, details = render_slices(source, view)
    return images[0], details


@contextmanager
def open_volume(source: ImageSource, view: View) -> Iterator["Volume"]:
    from backends.imaging import arrays, rasters, series

    if not isinstance(source, (str, os.PathLike)):
        is_pil = isinstance(source, Image.Image)
        yield rasters.as_flat(rasters.from_pil(source) if is_pil else rasters.from_array(np.asarray(source)))
    elif (path := Path(source).expanduser()).is_dir():
        yield series.open_series(formats.dicom_files(path), view, path)
    else:
        check_file(path, "image", MAX_IMAGE_BYTES)
        if formats.is_dicom(head := formats.read_head(path)):
            opened: AbstractContextManager[Volume] = nullcontext(series.open_dicom(path, view))
        elif formats.is_gzip(head) or formats.is_nifti(head):
            opened = arrays.open_nifti(path, formats.is_gzip(head), view)
        else:
            opened = rasters.open_tiff(path, view) if formats.is_tiff(head) else rasters.open_raster(path, head, view)
        with opened as volume:
            yield volume


def list_series(path: str | os.PathLike[str]) -> dict[str, str]:
    """A folder's series, from what `image.series` calls each to a line about it. The largest comes first."""
    return {series.label: str(series) for series in sorted(_series_in(path), key=lambda series: -len(series.frames))}


def holds_volume(path: str | os.PathLike[str]) -> bool:
    """Whether some of a folder's DICOM images lie in a stack, as two views of a chest do not."""
    return any(series.is_stack for series in _series_in(path))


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


def png_url(image: Image.Image) -> str:
    bare = Image.frombytes(image.mode, image.size, image.tobytes())  # No EXIF, profile or text comes along.
    encoded = io.BytesIO()
    bare.save(encoded, "PNG", compress_level=3)
    return "data:image/png;base64," + base64.b64encode(encoded.getvalue()).decode()


def source_digest(path: str) -> str:
    """A hash of the bytes of an image's file, or of a folder's DICOM files whatever they are called."""
    if Path(path).is_dir():
        with reading(path):
            digests = sorted(source_digest(str(file)) for file in formats.dicom_files(Path(path)))
        return hashlib.sha256("".join(digests).encode()).hexdigest()
    with Path(path).open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _series_in(path: str | os.PathLike[str]) -> list[Any]:
    from backends.imaging.series import find_series

    with reading(path):
        return find_series(formats.dicom_files(Path(path)))


@contextmanager
def reading(source: ImageSource) -> Iterator[None]:
    try:
        with quietly():  # Warnings quote tags, which can name the patient.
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
