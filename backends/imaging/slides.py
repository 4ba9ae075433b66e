"""Whole-slide images. Only the levels of the pyramid are read, never the label or the photograph of the glass."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydicom
import tifffile
from PIL import Image

from backends.imaging import dicom, formats, rasters
from backends.imaging.view import View
from backends.limits import MAX_PIXELS, MAX_SLIDE_SIDE

OVERVIEW_SIDE = 1024
_BLOCK = 2048
_LARGEST_TOP_LEVEL = 10 * MAX_PIXELS
_FLAT_COLOUR_PIXELS = 4096**2
"""A larger tiled TIFF in colour is a slide, even with one level."""
_MICRONS = {tifffile.RESUNIT.INCH: 25_400, tifffile.RESUNIT.CENTIMETER: 10_000}


class Tile(NamedTuple):
    """A region in pixels of the full size, and how many of those make one pixel of its picture."""

    left: int
    top: int
    width: int
    height: int
    downsample: float

    @property
    def size(self) -> tuple[int, int]:
        return max(1, round(self.width / self.downsample)), max(1, round(self.height / self.downsample))

    def fitted(self, side: int) -> "Tile":
        return self._replace(downsample=max(1.0, max(self.width, self.height) / side))

    def split(self, side: int, downsample: float) -> list["Tile"]:
        """Into pictures of `side` pixels, in reading order."""
        step, right, bottom = round(side * downsample), self.left + self.width, self.top + self.height
        corners = product(range(self.top, bottom, step), range(self.left, right, step))
        return [Tile(left, top, min(step, right - left), min(step, bottom - top), downsample) for top, left in corners]


@dataclass
class Slide:
    levels: Sequence[tuple[int, int]]
    """The width and height of each, from the full size down."""
    read: Callable[[tuple[int, int], int, tuple[int, int]], Image.Image]
    """As OpenSlide's `read_region`: a corner at full size, a level, and a size at that level."""
    power: float | None
    """Of the objective that gives the full size."""
    view: View

    def __post_init__(self) -> None:
        if max(self.levels[0]) > MAX_SLIDE_SIDE:
            raise ValueError(f"it is over the limit of {MAX_SLIDE_SIDE:,} pixels a side")
        if math.prod(self.levels[-1]) > _LARGEST_TOP_LEVEL:
            raise ValueError(f"its smallest level is over the limit of {_LARGEST_TOP_LEVEL:,} pixels. Save a pyramid")

    def area(self) -> Tile:
        """The view's region at the view's magnification: by default all, at full size."""
        (full_width, full_height), wanted = self.levels[0], self.view.magnification
        left, top, width, height = self.view.region or (0, 0, full_width, full_height)
        if left >= full_width or top >= full_height:
            raise ValueError(f"image.region lies outside its {full_width:,} x {full_height:,} pixels")
        if wanted and not (self.power and wanted <= 1.1 * self.power):
            scanned = f"was scanned at {self.power:g}x" if self.power else "does not say at what power it was scanned"
            raise ValueError(f"it {scanned}, so it has no image.magnification={wanted:g}")
        downsample = max(1.0, self.power / wanted) if wanted and self.power else 1.0
        return Tile(left, top, min(width, full_width - left), min(height, full_height - top), downsample)

    def overview(self) -> Tile:
        """The area in one picture."""
        area = self.area()
        if max(area.size) <= self.view.max_side:
            return area
        return area.fitted(self.view.max_side if self.view.region else min(self.view.max_side, OVERVIEW_SIDE))

    def sample(self) -> tuple[list[Image.Image], dict[str, Any]]:
        overview = self.overview()
        return [self.picture(overview)], self.details([overview], overview)

    def picture(self, tile: Tile) -> Image.Image:
        """Read in blocks, since the nearest level may be far larger than the picture."""
        scales = [self.levels[0][0] / width for width, _ in self.levels]
        level = max(at for at, scale in enumerate(scales) if scale <= 1.01 * tile.downsample)
        picture = Image.new("RGB", tile.size, "white")
        for block in tile.split(max(1, int(_BLOCK * scales[level] / tile.downsample)), tile.downsample):
            region = self.read((block.left, block.top), level, block._replace(downsample=scales[level]).size)
            corner = round((block.left - tile.left) / tile.downsample), round((block.top - tile.top) / tile.downsample)
            plain = Image.fromarray(rasters.from_pil(region))
            picture.paste(plain.resize(block.size, Image.Resampling.LANCZOS, reducing_gap=2.0), corner)
        return picture

    def details(self, tiles: Sequence[Tile], seen: Tile) -> dict[str, Any]:
        """`seen` is the area that was looked through, at the power at which it was."""
        return {
            "window": None,
            "frame": 1,
            "frames": 1,
            "slide": list(self.levels[0]),
            "tiles": [
                {"region": list(tile[:4]), "downsample": tile.downsample, "magnification": self._power_of(tile)}
                for tile in tiles
            ],
            "share": float(f"{seen.width * seen.height / math.prod(self.levels[0]):.4g}"),
            "magnification": self._power_of(seen),
        }

    def _power_of(self, tile: Tile) -> float | None:
        return self.power and float(f"{self.power / tile.downsample:.3g}")


def is_slide(file: Path) -> bool:
    head = formats.read_head(file)
    if formats.is_dicom(head):
        return dicom.is_slide(pydicom.dcmread(file, force=True, stop_before_pixels=True, specific_tags=["SOPClassUID"]))
    if not formats.is_tiff(head):
        return file.suffix.lower() == ".mrxs"  # By its content, it is the JPEG of a preview.
    with tifffile.TiffFile(file) as tiff:
        if not tiff.pages:
            raise ValueError("it is cut short")
        first = tiff.pages.first
        if first.is_svs or first.is_ndpi or first.is_scn or first.is_bif or first.is_philips:
            return True
        if first.dtype != np.uint8 or first.samplesperpixel not in (1, 3, 4) or first.axes not in ("YX", "YXS", "SYX"):
            return False
        large = first.imagewidth * first.imagelength > (MAX_PIXELS if first.axes == "YX" else _FLAT_COLOUR_PIXELS)
        return len(_levels(tiff)) > (1 if first.is_tiled else 2) or (first.is_tiled and large)


def open_slide(file: Path, view: View, held: ExitStack) -> Slide:
    import openslide

    if formats.is_tiff(head := formats.read_head(file)) and not formats.is_dicom(head):
        # OpenSlide does not see the levels that OME-TIFF keeps in sub-directories.
        if openslide.OpenSlide.detect_format(file) in (None, "generic-tiff"):
            return _open_tiff(held.enter_context(tifffile.TiffFile(file)), view)
    slide = held.enter_context(openslide.OpenSlide(file))
    power, microns = (slide.properties.get(f"openslide.{name}") for name in ("objective-power", "mpp-x"))
    return Slide(slide.level_dimensions, slide.read_region, float(power or 0) or _power(float(microns or 0)), view)


def _open_tiff(tiff: tifffile.TiffFile, view: View) -> Slide:
    import zarr

    pages = _levels(tiff)
    levels: list[Any] = [zarr.open(page.aszarr(), mode="r") for page in pages]

    def read(corner: tuple[int, int], level: int, size: tuple[int, int]) -> Image.Image:
        page, scale = pages[level], pages[0].imagewidth / pages[level].imagewidth
        left, top = min(int(corner[0] / scale), page.imagewidth - 1), min(int(corner[1] / scale), page.imagelength - 1)
        area = np.s_[top : top + size[1], left : left + size[0]]
        return Image.fromarray(np.dstack(levels[level][:, *area]) if page.axes == "SYX" else levels[level][area])

    stated = re.search(r'(?:PhysicalSizeX="|MPP = )([\d.]+)', pages[0].description)
    microns = float(stated[1]) if stated else _MICRONS.get(pages[0].resolutionunit, 0) / (pages[0].resolution[0] or 1)
    return Slide([(page.imagewidth, page.imagelength) for page in pages], read, _power(microns), view)


def _levels(tiff: tifffile.TiffFile) -> list[Any]:
    """The first page, and those that are smaller copies of it."""
    first = tiff.pages.first
    levels: list[Any] = [first]
    others: list[Any] = [page.aspage() for page in first.pages or tiff.pages[1:32]]
    for page in sorted(others, key=lambda page: -page.imagewidth):
        same = (page.is_tiled, page.dtype, page.axes) == (first.is_tiled, first.dtype, first.axes)
        smaller = page.imagewidth < levels[-1].imagewidth and is_scaled(
            (first.imagewidth, first.imagelength), (page.imagewidth, page.imagelength)
        )
        if same and smaller and not re.search("label|macro", page.description, re.IGNORECASE):
            levels.append(page)
    return levels


def is_scaled(full: tuple[int, int], small: tuple[int, int]) -> bool:
    """Whether two sizes have one shape, but for rounding."""
    return abs(full[0] * small[1] - full[1] * small[0]) <= 2 * max(full)


def _power(microns: float) -> float | None:
    """Scanners give about a micron a pixel at 10x. Coarser figures are a file's default, such as 72 dots an inch."""
    return round(10 / microns, 1) if 0 < microns < 20 else None
