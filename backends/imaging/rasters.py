"""Ordinary image files, PIL images and arrays, as a viewer would show them."""

import io
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image, ImageOps

from backends.imaging.view import View
from backends.imaging.volumes import Kind, Volume, which_volume
from backends.imaging.windows import AS_STORED, Pixels, stretched, to_levels
from backends.limits import MAX_FRAMES, check_pixels

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP", "GIF")
_ORIENTATION = 274


@contextmanager
def open_raster(file: Path, head: bytes, view: View) -> Iterator[Volume]:
    with ExitStack() as held:
        image = held.enter_context(Image.open(file, formats=_FORMATS))
        check_pixels(*image.size)

        def read(index: int) -> Pixels:
            nonlocal image
            if index < image.tell():  # Pillow cannot go back in an animated PNG.
                held.close()
                image = held.enter_context(Image.open(file, formats=_FORMATS))
            if image.format == "PNG" and head[24:26] in (b"\x10\x02", b"\x10\x04", b"\x10\x06"):
                import imagecodecs  # Pillow cuts 16-bit colour to its top byte.

                values = from_array(imagecodecs.png_decode(file.read_bytes()))
                return _upright(values, image.getexif().get(_ORIENTATION, 1))
            image.seek(index)
            return from_pil(image)

        # A JPEG's further frames are previews.
        yield as_stack(1 if image.format == "MPO" else getattr(image, "n_frames", 1), read, view, "film")


@contextmanager
def open_tiff(file: Path, view: View) -> Iterator[Volume]:
    # Given a path, Pillow maps an uncompressed TIFF into memory, and then scrambles one that is rotated.
    with tifffile.TiffFile(file) as tiff, file.open("rb") as stream:
        pages: list[Any] = list(tiff.pages)
        pages = [page for page in pages if not (page.index and page.keyframe.is_reduced)]
        sizes = {axis: size for axis, size in tiff.series[0].sizes.items() if axis not in ("height", "width", "sample")}
        stacks = np.arange(len(pages))[None]
        has_channels_or_times = len(sizes) > 1 and math.prod(sizes.values()) == len(pages)
        if has_channels_or_times and not view.one_frame:
            depth = list(sizes).index("depth" if "depth" in sizes else next(iter(sizes)))
            stacks = np.moveaxis(stacks.reshape(*sizes.values()), depth, -1)
            stacks = stacks.reshape(-1, stacks.shape[-1])
        number = view.chosen_volume(len(stacks))
        pages = [pages[index] for index in stacks[number - 1]]
        if len({page.shape for page in pages}) > 1 and not view.one_frame:
            raise ValueError(f"its {len(pages)} pages differ in size. Choose one, such as image.frame=1")
        volume = as_stack(len(pages), lambda index: _tiff_page(pages[index].aspage(), stream), view, "volume")
        volume.details |= which_volume(number, len(stacks))
        yield volume


def as_flat(values: Pixels) -> Volume:
    return as_stack(1, lambda _: values, View(), "image")


def from_pil(image: Image.Image) -> Pixels:
    check_pixels(*image.size)
    image = ImageOps.exif_transpose(image)
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        return np.asarray(image)
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        from PIL import ImageCms

        target = ImageCms.createProfile("sRGB")
        image = ImageCms.profileToProfile(image, io.BytesIO(profile), target, outputMode="RGB") or image
    if image.has_transparency_data:
        # On white, as a browser shows it. The colours under transparent pixels are often leftovers.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("L" if image.mode in ("1", "L") else "RGB"))


def from_array(values: Pixels) -> Pixels:
    if values.ndim == 3 and values.shape[2] == 1:
        values = values[..., 0]
    if not (values.size and values.dtype.kind in "buif" and values.shape[2:] in ((), (2,), (3,), (4,))):
        raise ValueError(f"an array of shape {values.shape} and type {values.dtype} is not height x width (x channels)")
    check_pixels(*np.atleast_2d(values).shape[1::-1])
    if values.dtype not in (np.uint8, np.bool_):
        if values.shape[2:] not in ((2,), (4,)):
            return np.atleast_2d(values)
        colours, opacity = values[..., :-1], values[..., -1]
        values = np.dstack([stretched([colours]).draw(colours), to_levels(opacity, 0, float(opacity.max()))])
    return from_pil(Image.fromarray(values))


def as_stack(count: int, read: Callable[[int], Pixels], view: View, kind: Kind) -> Volume:
    if count > MAX_FRAMES:
        raise ValueError(f"it is over the limit of {MAX_FRAMES:,} frames")
    frame = view.chosen(count)[0] if view.frame else 1
    first = read(frame - 1)
    is_picture = first.dtype == np.uint8
    rows, columns = first.shape[:2]
    volume = Volume(
        (count, rows, columns), read, kind, display=AS_STORED if is_picture else None, is_picture=is_picture
    )
    if count == 1 or view.one_frame:
        volume.shape, volume.read = (1, rows, columns), lambda _: first
        volume.kind, volume.details = "image", {"frame": frame, "frames": count}
    return volume


def _tiff_page(page: Any, stream: Any) -> Pixels:
    check_pixels(page.imagewidth, page.imagelength * page.imagedepth * max(1, page.samplesperpixel // 4))
    if page.dtype in (np.uint8, np.bool_) or page.photometric == tifffile.PHOTOMETRIC.PALETTE:
        with Image.open(stream, formats=["TIFF"]) as image:
            image.seek(page.index)
            return from_pil(image)
    values = np.moveaxis(page.asarray(), 0, -1) if page.axes.startswith("S") else page.asarray()
    if page.photometric == tifffile.PHOTOMETRIC.SEPARATED:
        values = from_pil(Image.frombytes("CMYK", values.shape[1::-1], stretched([values]).draw(values).tobytes()))
    elif page.photometric == tifffile.PHOTOMETRIC.MINISWHITE:
        values = -values.astype(np.float32)
    return _upright(from_array(values), page.tags.valueof(_ORIENTATION, 1))


def _upright(values: Pixels, orientation: int) -> Pixels:
    """EXIF's orientations 5 to 8 are 1 to 4 of the transposed picture."""
    values = values.swapaxes(0, 1) if orientation > 4 else values
    return np.flip(values, ((), 1, (0, 1), 0)[(max(orientation, 1) - 1) % 4])
