"""Renders a DICOM frame as a viewer would. No tag leaves this module."""

from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import pixels
from pydicom.multival import MultiValue

from backends.imaging.windows import Pixels, stretched, through_window, to_levels
from backends.limits import check_pixels
from backends.quiet import quietly

_LARGE_ELEMENT = 2**20


def read_dicom(file: Path, window: tuple[float, float] | None, frame: int | None) -> tuple[Pixels, dict[str, Any]]:
    """8-bit pixels, and the window and frame that gave them. `frame` counts from 1; the default is the middle one."""
    with quietly():  # Its warnings quote tags, which can name the patient.
        dataset = pydicom.dcmread(file, force=True, defer_size=_LARGE_ELEMENT)
        if not any(name in dataset for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
            raise ValueError("this DICOM file holds no pixel data, or is cut short")
        check_pixels(int(dataset.Columns), int(dataset.Rows))
        frames = int(dataset.get("NumberOfFrames") or 1)
        frame = choose_frame(frame, frames, default=frames // 2 + 1)
        values = _decode(file, dataset, frame - 1)
        if dataset.PhotometricInterpretation == "PALETTE COLOR":
            levels, used = _colours(pixels.apply_color_lut(values, dataset)[..., :3]), None
        elif values.ndim == 3:
            levels, used = (values, None) if values.dtype == np.uint8 else stretched(values)
        else:
            levels, used = _greys(values, dataset, frame - 1, window)
    return levels, {"window": used, "frame": frame, "frames": frames, "pixel_aspect": _pixel_aspect(dataset)}


def choose_frame(frame: int | None, frames: int, default: int) -> int:
    """A file with one frame ignores the choice, so that one setting serves a mixed folder."""
    if frame is None or frames == 1:
        return default
    if frame > frames:
        raise ValueError(f"it has {frames} frames, so there is no frame {frame}")
    return frame


def _decode(file: Path, dataset: pydicom.Dataset, index: int) -> Pixels:
    syntax = dataset.file_meta.get("TransferSyntaxUID")
    if syntax is None:
        implicit, little_endian = dataset.original_encoding
        explicit = pydicom.uid.ExplicitVRLittleEndian if little_endian else pydicom.uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian if implicit else explicit
    # From a path, pydicom reads the one frame instead of the whole series.
    large = syntax is not None and not syntax.is_deflated and file.stat().st_size > 64 * _LARGE_ELEMENT
    return pixels.pixel_array(file if large else dataset, index=index)


def _colours(values: Pixels) -> Pixels:
    # Some files keep 8-bit colours in 16-bit palette entries.
    return to_levels(values, 0, 65535 if int(values.max()) > 255 else 255)


def _greys(
    stored: Pixels, dataset: pydicom.Dataset, index: int, window: tuple[float, float] | None
) -> tuple[Pixels, str | None]:
    values = pixels.apply_modality_lut(stored, _for_frame(dataset, index, "PixelValueTransformationSequence"))
    voi = _for_frame(dataset, index, "FrameVOILUTSequence")
    centre, width = _first(voi.get("WindowCenter")), _first(voi.get("WindowWidth"))
    used: str | None
    if window:
        levels, used = through_window(values, *window)
    elif centre is not None and width is not None and width > 0:
        levels, used = _file_window(values, centre, width, str(voi.get("VOILUTFunction") or "LINEAR").upper())
    elif voi.get("VOILUTSequence"):
        top = 2 ** voi.VOILUTSequence[0].LUTDescriptor[2] - 1
        levels, used = to_levels(pixels.apply_voi(values.astype(np.int32), voi), 0, top), "the file's lookup table"
    elif values.dtype == np.uint8 and dataset.BitsStored == 8:
        levels, used = values, None
    else:
        padding = dataset.get("PixelPaddingValue")
        levels, used = stretched(values, stored != padding if isinstance(padding, int) else None)
    return (np.invert(levels) if dataset.PhotometricInterpretation == "MONOCHROME1" else levels), used


def _file_window(values: Pixels, centre: float, width: float, function: str) -> tuple[Pixels, str]:
    if function == "SIGMOID":
        levels = to_levels(np.tanh(2 * (values.astype(np.float64) - centre) / width), -1, 1)
    elif function == "LINEAR_EXACT" or width < 1:
        levels = to_levels(values, centre - width / 2, centre + width / 2)
    else:
        levels = through_window(values, centre, width)[0]
    return levels, f"centre {centre:g}, width {width:g} (the file's)"


def _for_frame(dataset: pydicom.Dataset, index: int, sequence: str) -> Any:
    """Enhanced files keep rescale and window in functional groups, for each frame or for all."""
    groups = [
        *dataset.get("PerFrameFunctionalGroupsSequence", [])[index : index + 1],
        *dataset.get("SharedFunctionalGroupsSequence", []),
    ]
    return next((group.get(sequence)[0] for group in groups if group.get(sequence)), dataset)


def _first(value: Any) -> float | None:
    value = value[0] if isinstance(value, MultiValue) and value else value
    return float(value) if isinstance(value, (int, float)) else None


def _pixel_aspect(dataset: pydicom.Dataset) -> float:
    """A pixel's height over its width."""
    pair = dataset.get("PixelSpacing") or dataset.get("PixelAspectRatio")
    if isinstance(pair, MultiValue) and len(pair) == 2 and all(pair) and 0.1 <= pair[0] / pair[1] <= 10:
        return float(pair[0] / pair[1])
    return 1.0
