"""Opens any kind of image with its reader. The readers' libraries are imported only once they are needed."""

import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, UnidentifiedImageError

from backends.errors import UserError
from backends.imaging import formats
from backends.imaging.view import View
from backends.imaging.volumes import Volume
from backends.imaging.windows import Pixels
from backends.limits import MAX_IMAGE_BYTES, MAX_PIXELS, MAX_SLIDE_BYTES, check_file
from backends.logs import quietly

if TYPE_CHECKING:
    from backends.imaging.slices import Slices
    from backends.imaging.slides import Slide

ImageSource = str | os.PathLike[str] | Image.Image | Pixels

# Our own, lower limit refuses these images before they are decoded.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@contextmanager
def open_source(source: ImageSource, view: View) -> Iterator["Slices | Slide"]:
    """Whatever fails inside the block is reported as a fault of this image."""
    with reading(source), ExitStack() as held:
        yield shown(open_stored(source, view, held), view)


def shown(stored: "Volume | Slide", view: View) -> "Slices | Slide":
    from backends.imaging.slices import Slices

    return Slices(stored, view) if isinstance(stored, Volume) else stored


def open_stored(source: ImageSource, view: View, held: ExitStack) -> "Volume | Slide":
    """It can be read until `held` is closed."""
    from backends.imaging import arrays, rasters, series, slides

    if isinstance(source, Image.Image):
        return rasters.as_flat(rasters.from_pil(source))
    if not isinstance(source, (str, os.PathLike)):
        values = np.asarray(source)
        return arrays.open_array(lambda: values, view)
    named = formats.located(source)
    if (path := held.enter_context(formats.unpacked(named))).is_dir():
        chosen = series.chosen_series(formats.dicom_files(path), view, named)
        first = chosen.frames[0]
        return slides.open_slide(first.file, view, held) if first.slide else series.open_series(chosen)
    check_file(path, "image", MAX_SLIDE_BYTES)
    if slides.is_slide(path):
        return slides.open_slide(path, view, held)
    check_file(path, "image", MAX_IMAGE_BYTES)
    return _open_file(path, view, held)


@contextmanager
def reading(source: ImageSource, kind: str = "image") -> Iterator[None]:
    try:
        with quietly():  # Warnings quote tags, which can name the patient.
            yield
    except UserError:
        raise
    except Exception as error:  # Decoders raise all sorts for a damaged file.
        name = f"The {kind} {source}" if isinstance(source, (str, os.PathLike)) else f"The {kind}"
        raise UserError(f"{name} cannot be read: {_cause(error)}.") from error


def _open_file(file: Path, view: View, held: ExitStack) -> Volume:
    from backends.imaging import arrays, dicom, rasters, series, video

    head = formats.read_head(file)
    if formats.is_dicom(head):
        return series.open_file(dicom.DicomFile(file), view)
    if formats.is_gzip(head) or formats.is_nifti(head):
        return held.enter_context(arrays.open_nifti(file, formats.is_gzip(head), view))
    if formats.is_nrrd_or_metaimage(head):
        return arrays.open_itk(file, view)
    if head.startswith(np.lib.format.MAGIC_PREFIX):
        return arrays.open_array(lambda: np.load(file, mmap_mode="r"), view)
    if formats.is_video(head):
        film = video.Video(held.enter_context(file.open("rb")))
        return rasters.as_stack(film.count(), film.frame, view, "film")
    is_tiff = formats.is_tiff(head)
    return held.enter_context(rasters.open_tiff(file, view) if is_tiff else rasters.open_raster(file, head, view))


def _cause(error: Exception) -> str:
    if isinstance(error, UnidentifiedImageError):
        return "it is not a PNG, JPEG, TIFF, DICOM or NIfTI image, nor of another kind that docs/images.md lists"
    if isinstance(error, Image.DecompressionBombError):
        return f"it is over the limit of {MAX_PIXELS:,} pixels. Crop it or scale it down"
    return " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
