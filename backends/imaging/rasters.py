"""Renders ordinary image files, PIL images and arrays as a viewer would."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from backends.imaging.dicom import choose_frame
from backends.imaging.windows import Pixels, Window, misfit, stretched, through_window, value_range
from backends.limits import check_pixels

Rendered = tuple[Image.Image, dict[str, Any]]

FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP", "GIF")
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_ORIENTATION = 274
_PNG_DEPTH_AND_TYPE = slice(24, 26)


def read_raster(file: Path, head: bytes, window: Window, frame: int | None) -> Rendered:
    """`head` is the file's first bytes. Pillow cuts deep colour to its top byte, so other readers take those files."""
    if head.startswith(TIFF_SIGNATURES) and (deep := _read_deep_tiff(file, window, frame)):
        return deep
    # Given a path, Pillow maps an uncompressed TIFF into memory, and then scrambles one that is rotated.
    with file.open("rb") as stream, Image.open(stream, formats=FORMATS) as image:
        check_pixels(*image.size)
        frames = getattr(image, "n_frames", 1)
        frame = choose_frame(frame, frames, default=1)
        image.seek(frame - 1)
        check_pixels(*image.size)
        if image.format == "PNG" and head[_PNG_DEPTH_AND_TYPE] in (b"\x10\x02", b"\x10\x04", b"\x10\x06"):
            import imagecodecs

            shown, used = from_array(imagecodecs.png_decode(file.read_bytes()), window)
            shown = _upright(shown, image.getexif().get(_ORIENTATION, 1))
        else:
            shown, used = from_pil(image, window)
    return shown, {**used, "frame": frame, "frames": frames}


def read_pages(file: Path, head: bytes, window: Window, numbers: list[int]) -> tuple[list[Image.Image], dict[str, Any]]:
    """Several frames of one file, under one window."""
    shared: dict[str, Any] = {}
    if window is None and head.startswith(TIFF_SIGNATURES):
        import tifffile

        with tifffile.TiffFile(file) as tiff:
            pages: list[Any] = [tiff.pages[number - 1] for number in numbers]
            if all(page.dtype.itemsize > 1 for page in pages):
                check_pixels(1, sum(page.size for page in pages))
                low, high = value_range(np.concatenate([page.asarray().ravel() for page in pages]))
                window = (low + high + 1) / 2, high - low + 1  # DICOM's window is one wider than its range.
                shared = {"window": f"stretched from {low:g} to {high:g}", "warnings": []}
    read = [read_raster(file, head, window, number) for number in numbers]
    return [image for image, _ in read], {**read[0][1], **shared}


def _read_deep_tiff(file: Path, window: Window, frame: int | None) -> Rendered | None:
    import tifffile

    with tifffile.TiffFile(file) as tiff:
        frames = len(tiff.pages)
        frame = choose_frame(frame, frames, default=1)
        page: Any = tiff.pages[frame - 1]
        check_pixels(page.imagewidth, page.imagelength * page.imagedepth * max(1, page.samplesperpixel // 4))
        if page.dtype in (np.uint8, np.bool_) or page.photometric == tifffile.PHOTOMETRIC.PALETTE:
            return None
        values = np.moveaxis(page.asarray(), 0, -1) if page.axes.startswith("S") else page.asarray()
        if page.photometric == tifffile.PHOTOMETRIC.SEPARATED:
            inks = Image.frombytes("CMYK", values.shape[1::-1], stretched(values)[0].tobytes())
            shown, used = from_pil(inks, None)
        else:
            shown, used = from_array(values, window)
        if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE:
            shown = ImageOps.invert(shown)
        return _upright(shown, page.tags.valueof(_ORIENTATION, 1)), {**used, "frame": frame, "frames": frames}


def from_pil(image: Image.Image, window: Window) -> Rendered:
    check_pixels(*image.size)
    image = ImageOps.exif_transpose(image)
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        return from_array(np.asarray(image), window)
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        from PIL import ImageCms

        target = ImageCms.createProfile("sRGB")
        image = ImageCms.profileToProfile(image, io.BytesIO(profile), target, outputMode="RGB") or image
    if image.has_transparency_data:
        # On white, as a browser shows it. The colours under transparent pixels are often leftovers.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("L" if image.mode in ("1", "L") else "RGB"), {"window": None}


def from_array(values: Pixels, window: Window) -> Rendered:
    if values.ndim == 3 and values.shape[2] == 1:
        values = values[..., 0]
    if not (
        values.size
        and values.dtype.kind in "buif"
        and (values.ndim == 2 or (values.ndim == 3 and values.shape[2] <= 4))
    ):
        raise ValueError(f"an array of shape {values.shape} and type {values.dtype} is not height x width (x channels)")
    check_pixels(*values.shape[1::-1])
    if values.dtype in (np.uint8, np.bool_):
        return from_pil(Image.fromarray(values), None)
    has_alpha = values.ndim == 3 and values.shape[2] in (2, 4)
    colours = values[..., :-1] if has_alpha else values
    levels, used = through_window(colours, *window) if window else stretched(colours)
    if has_alpha:
        opacity = values[..., -1] / max(float(values[..., -1].max()), 1e-9)
        levels = np.dstack([levels, (opacity * 255).round().astype(np.uint8)])
    return from_pil(Image.fromarray(levels), None)[0], {"window": used, **misfit(colours, window)}


def _upright(image: Image.Image, orientation: int) -> Image.Image:
    image.getexif()[_ORIENTATION] = int(orientation)
    return ImageOps.exif_transpose(image)
