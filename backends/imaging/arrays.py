"""A NIfTI file as a volume."""

import gzip
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import nibabel
import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from backends.imaging.view import View
from backends.imaging.volumes import Volume
from backends.imaging.windows import Pixels
from backends.limits import check_voxels

_THICK = 1.1
"""Slices this much thicker than a voxel's other sides show in which plane they were taken."""


@contextmanager
def open_nifti(file: Path, packed: bool, view: View) -> Iterator[Volume]:
    with gzip.open(file) if packed else file.open("rb") as stream:
        head = stream.read(540)
        stream.seek(0)
        if head[344:347] != b"n+1" and head[4:7] != b"n+2":
            raise ValueError("it is compressed, and is not NIfTI. Unpack it")
        image = (nibabel.Nifti2Image if head[4:7] == b"n+2" else nibabel.Nifti1Image).from_stream(stream)
        columns, rows, count, *further = *image.shape, 1, 1
        check_voxels(columns, rows, count, *further)
        volumes = math.prod(further)
        number, data = view.chosen_volume(volumes), image.dataobj.reshape((columns, rows, count, volumes))
        volume = Volume((count, rows, columns), lambda index: _plain(data[:, :, index, number - 1]).swapaxes(0, 1))
        volume.details = {"series": str(number), "volumes": volumes} if volumes > 1 else {}
        yield _placed(volume, image.affine, bool(image.header["sform_code"] or image.header["qform_code"]))


def _placed(volume: Volume, affine: Pixels, oriented: bool) -> Volume:
    """`affine` takes column, row and slice to millimetres right, anterior and superior."""
    if np.isfinite(affine).all() and np.linalg.det(affine):
        volume.affine, volume.oriented = affine[:, [2, 1, 0, 3]], oriented
    if not volume.oriented:
        volume.warnings.append("The file does not say how the patient lay, so left and right may be swapped.")
    # The order of the axes does not tell how the slices were taken, since converters reorder them.
    sizes = nibabel.affines.voxel_sizes(volume.affine)
    thickest = int(np.argmax(sizes)) if max(sizes) > _THICK * np.median(sizes) else None
    volume.taken_along = volume.shape.index(1) if 1 in volume.shape else thickest
    return volume


def _plain(values: Pixels) -> Pixels:
    if values.dtype.names:
        return structured_to_unstructured(values)[..., :3]
    return np.abs(values) if values.dtype.kind == "c" else values
