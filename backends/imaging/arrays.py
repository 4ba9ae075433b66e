"""Volumes that are stored as one array: NIfTI, NRRD, MetaImage and NumPy."""

import gzip
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from backends.imaging import formats, rasters
from backends.imaging.view import View
from backends.imaging.volumes import FROM_LPS, Volume, which_volume
from backends.imaging.windows import Pixels
from backends.limits import MAX_IMAGE_BYTES, check_voxels

_THICK = 1.1
"""Slices this much thicker than a voxel's other sides show in which plane they were taken."""
_UNORIENTED = "The file does not say how the patient lay, so left and right may be swapped."


@contextmanager
def open_nifti(file: Path, packed: bool, view: View) -> Iterator[Volume]:
    with gzip.open(file) if packed else file.open("rb") as stream:
        head = stream.read(540)
        stream.seek(0)
        if head[344:347] != b"n+1" and head[4:7] != b"n+2":
            raise ValueError("it is compressed, and is not NIfTI. Unpack it")
        image: Any = (nibabel.Nifti2Image if head[4:7] == b"n+2" else nibabel.Nifti1Image).from_stream(stream)
        columns, rows, count, *further = image.shape + (1, 1)
        check_voxels(columns, rows, count, *further)
        volumes = math.prod(further)
        number, data = view.chosen_volume(volumes), image.dataobj.reshape((columns, rows, count, volumes))
        volume = Volume((count, rows, columns), lambda index: _plain(data[:, :, index, number - 1]).swapaxes(0, 1))
        volume.details = which_volume(number, volumes)
        yield _placed(volume, image.affine, bool(image.header["sform_code"] or image.header["qform_code"]))


def open_itk(file: Path, view: View) -> Volume:
    """NRRD or MetaImage, which is read whole."""
    import SimpleITK

    formats.data_files(file)
    header, reader = formats.text_header(file), SimpleITK.ImageFileReader()
    is_nrrd = header.startswith(b"NRRD")
    reader.SetImageIO("NrrdImageIO" if is_nrrd else "MetaImageIO")
    reader.SetFileName(str(file))
    try:
        reader.ReadImageInformation()
        columns, rows, count, *further = reader.GetSize() + (1, 1)
        check_voxels(columns, rows, count, *further, channels := reader.GetNumberOfComponents())
        depth = SimpleITK.Image([1, 1], reader.GetPixelID()).GetSizeOfPixelComponent()
        if math.prod(reader.GetSize()) * channels * depth > MAX_IMAGE_BYTES:
            raise ValueError(f"it is over the limit of {MAX_IMAGE_BYTES // 2**30} GB unpacked. Save it as NIfTI")
        image = reader.Execute()
    except RuntimeError as error:  # Its first lines name ITK's own source files.
        raise ValueError(str(error).strip().splitlines()[-1]) from error
    is_colour = channels == 3 and depth == 1
    volumes = math.prod(further) * (1 if is_colour else channels)
    number = view.chosen_volume(volumes)
    time, channel = (number - 1, slice(None)) if is_colour else divmod(number - 1, channels)

    def read(index: int) -> Pixels:
        values = SimpleITK.GetArrayViewFromImage(image).reshape(-1, count, rows, columns, channels)
        return _plain(values[time, index, :, :, channel].copy())

    size, affine = image.GetDimension(), np.eye(4)
    known = min(size, 3)
    affine[:known, :known] = (np.reshape(image.GetDirection(), (size, size)) * image.GetSpacing())[:known, :known]
    affine[:known, 3] = image.GetOrigin()[:known]
    volume = Volume((count, rows, columns), read, details=which_volume(number, volumes))
    oriented = not is_nrrd or bool(re.search(rb"^space: *(left|right|LPS|RAS|LAS)", header, re.MULTILINE | re.I))
    _placed(volume, np.diag([*FROM_LPS, 1]) @ affine, oriented)
    volume.in_millimetres = not is_nrrd or b"\nspac" in header
    return volume


def open_array(load: Callable[[], Pixels], view: View) -> Volume:
    """`load` is called for each slice, so that a file that it maps into memory does not stay there."""
    shape, colour = load().shape, load().ndim > 2 and load().shape[-1] <= 4
    if len(shape) - colour <= 2:
        return rasters.as_flat(rasters.from_array(np.array(load())))
    *further, count, rows, columns = shape[: len(shape) - colour]
    slices_last = not further and count == rows != columns  # As nibabel gives them.
    count, columns = (columns, count) if slices_last else (count, columns)
    check_voxels(columns, rows, count, *further)
    number = view.chosen_volume(volumes := math.prod(further))

    def read(index: int) -> Pixels:
        at: Any = (*np.unravel_index(number - 1, further or [1])[: len(further)], index)
        values = _plain(np.array(load()[:, :, index] if slices_last else load()[at]))
        return rasters.from_array(values) if colour else values

    return Volume((count, rows, columns), read, details=which_volume(number, volumes), warnings=[_UNORIENTED])


def _placed(volume: Volume, affine: Pixels, oriented: bool) -> Volume:
    """`affine` takes column, row and slice to millimetres right, anterior and superior."""
    if np.isfinite(affine).all() and np.linalg.det(affine):
        volume.affine, volume.oriented = affine[:, [2, 1, 0, 3]], oriented
        volume.in_millimetres = True
    if not volume.oriented:
        volume.warnings.append(_UNORIENTED)
    # The order of the axes does not tell how the slices were taken, since converters reorder them.
    sizes = nibabel.affines.voxel_sizes(volume.affine)
    thickest = int(np.argmax(sizes)) if max(sizes) > _THICK * np.median(sizes) else None
    volume.taken_along = volume.shape.index(1) if 1 in volume.shape else thickest
    return volume


def _plain(values: Pixels) -> Pixels:
    if values.dtype == np.bool_:
        return values.astype(np.uint8)
    if values.dtype.names:
        return structured_to_unstructured(values)[..., :3]
    return np.abs(values) if values.dtype.kind == "c" else values
