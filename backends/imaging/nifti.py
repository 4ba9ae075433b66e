"""A NIfTI file as a volume."""

import gzip
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from backends.imaging.volumes import Volume
from backends.imaging.windows import Pixels, Window, misfit, stretched, through_window
from backends.limits import check_pixels

MAX_VOXELS = 2**32
"""Of a whole file, which may have to be unpacked to reach its last slice."""
_THICK = 1.1
"""Slices this much thicker than a voxel's other sides show in which plane they were taken."""


@contextmanager
def open_nifti(file: Path, packed: bool, series: str | int | None) -> Iterator[Volume]:
    with gzip.open(file) if packed else file.open("rb") as stream:
        image = _image(stream)
        columns, rows, count, *further = list(image.shape) + [1, 1]
        check_pixels(columns, rows)
        if math.prod(image.shape) > MAX_VOXELS:
            raise ValueError(f"it is over the limit of {MAX_VOXELS:,} voxels. Crop it or scale it down")
        volumes = math.prod(further)
        number = _choose(series, volumes)
        data = image.dataobj.reshape((columns, rows, count, volumes))
        oriented = bool(image.header["sform_code"] or image.header["qform_code"])
        affine = image.affine[:, [2, 1, 0, 3]]
        if not np.isfinite(affine).all() or not np.linalg.det(affine):
            affine, oriented = np.eye(4), False
        shape = count, rows, columns
        volume = Volume(
            shape,
            affine,
            lambda index: _plain(data[:, :, index, number - 1]).swapaxes(0, 1),
            _draw,
            oriented,
            _taken_along(shape, nibabel.affines.voxel_sizes(affine)),
            {"series": str(number), "volumes": volumes} if volumes > 1 else {"series": None},
        )
        if not oriented:
            volume.warnings.append("The file does not say how the patient lay, so left and right may be swapped.")
        if volumes > 1 and series is None:
            volume.warnings.append(f"The file holds {volumes} volumes, and the first is shown. image.series chooses.")
        yield volume


def _image(stream: Any) -> Any:
    head = stream.read(540)
    stream.seek(0)
    if head[344:347] == b"n+1":
        return nibabel.Nifti1Image.from_stream(stream)
    if head[4:7] == b"n+2":
        return nibabel.Nifti2Image.from_stream(stream)
    raise ValueError("it is compressed, and is not NIfTI. Unpack it")


def _choose(series: str | int | None, volumes: int) -> int:
    if series is None or volumes == 1:
        return 1
    if not (str(series).isdecimal() and 1 <= int(series) <= volumes):
        raise ValueError(f"it holds {volumes} volumes, so image.series must be from 1 to {volumes}, not {series!r}")
    return int(series)


def _taken_along(shape: tuple[int, ...], sizes: Pixels) -> int | None:
    """The order of the axes tells nothing, since converters reorder them."""
    if 1 in shape:
        return shape.index(1)
    _, second, thickest = np.sort(sizes)
    return int(np.argmax(sizes)) if thickest > _THICK * second else None


def _plain(values: Pixels) -> Pixels:
    if values.dtype.names:
        return structured_to_unstructured(values)[..., :3]
    return np.abs(values) if values.dtype.kind == "c" else values


def _draw(values: Pixels, window: Window) -> tuple[Pixels, dict[str, Any]]:
    if values.ndim == 4 or (values.dtype == np.uint8 and not window):
        return values, {"window": None}
    levels, used = through_window(values, *window) if window else stretched(values)
    return levels, {"window": used, **misfit(values, window)}
