"""Renders a DICOM frame as a viewer would. No tag leaves this module and `series`."""

from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import pixels
from pydicom.multival import MultiValue

from backends.imaging import jpeg
from backends.imaging.windows import Pixels, Window, misfit, stretched, through_window, to_levels
from backends.limits import check_pixels
from backends.logs import quietly

_LARGE_ELEMENT = 2**20

jpeg.register()


def read_dicom(file: Path, window: Window, frame: int | None) -> tuple[Pixels, dict[str, Any]]:
    """8-bit pixels, and the window and frame that gave them. `frame` counts from 1; the default is the middle one."""
    with quietly():  # Its warnings quote tags, which can name the patient.
        dataset = open_dicom(file)
        frames = count_frames(dataset)
        frame = choose_frame(frame, frames, default=frames // 2 + 1)
        levels, details = draw(*read_values(file, dataset, frame - 1), dataset, frame - 1, window)
        height, width = pixel_size(dataset, frame - 1)
    return levels, {**details, "frame": frame, "frames": frames, "pixel_aspect": height / width}


def choose_frame(frame: int | None, frames: int, default: int) -> int:
    """A file with one frame ignores the choice, so that one setting serves a mixed folder."""
    if frame is None or frames == 1:
        return default
    if frame > frames:
        raise ValueError(f"it has {frames} frames, so there is no frame {frame}")
    return frame


def open_dicom(file: Path) -> pydicom.Dataset:
    dataset = pydicom.dcmread(file, force=True, defer_size=_LARGE_ELEMENT)
    if not any(name in dataset for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        raise ValueError("this DICOM file holds no pixel data, or is cut short")
    check_pixels(int(dataset.Columns), int(dataset.Rows))
    return dataset


def count_frames(dataset: pydicom.Dataset) -> int:
    return int(dataset.get("NumberOfFrames") or 1)


def read_values(file: Path, dataset: pydicom.Dataset, index: int) -> tuple[Pixels, Pixels | None]:
    """A frame's colours, or its values in the modality's units. Then which of them are no padding, if any are."""
    stored = _decode(file, dataset, index)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        colours = pixels.apply_color_lut(stored, dataset)[..., :3]
        # Some files keep 8-bit colours in 16-bit palette entries.
        return to_levels(colours, 0, 65535 if int(colours.max()) > 255 else 255), None
    if stored.ndim == 3:
        return stored, None
    padding = dataset.get("PixelPaddingValue")
    rescale = for_frame(dataset, index, "PixelValueTransformationSequence")
    return _in_units(stored, rescale), (stored != padding if isinstance(padding, int) else None)


def draw(
    values: Pixels, valid: Pixels | None, dataset: pydicom.Dataset, index: int, window: Window
) -> tuple[Pixels, dict[str, Any]]:
    """One frame or several as 8-bit pixels, under the user's window or else that of the frame at `index`."""
    used: str | None
    if dataset.PhotometricInterpretation == "PALETTE COLOR" or (dataset.get("SamplesPerPixel") or 1) > 1:
        levels, used = (values, None) if values.dtype == np.uint8 else stretched(values)
        return levels, {"window": used}
    voi = for_frame(dataset, index, "FrameVOILUTSequence")
    centre, width = _first(voi.get("WindowCenter")), _first(voi.get("WindowWidth"))
    if window:
        levels, used = through_window(values, *window)
    elif centre is not None and width is not None and width > 0:
        levels, used = _file_window(values, centre, width, str(voi.get("VOILUTFunction") or "LINEAR").upper())
    elif voi.get("VOILUTSequence"):
        levels, used = _through_table(values, voi.VOILUTSequence[0]), "the file's lookup table"
    elif values.dtype == np.uint8 and dataset.BitsStored == 8:
        levels, used = values, None
    else:
        levels, used = stretched(values, valid)
    # A file that says both means one inversion.
    if dataset.PhotometricInterpretation == "MONOCHROME1" or dataset.get("PresentationLUTShape") == "INVERSE":
        levels = np.invert(levels)
    return levels, {"window": used, **misfit(values, window, str(dataset.get("Modality") or ""))}


def for_frame(dataset: pydicom.Dataset, index: int, sequence: str) -> Any:
    """Enhanced files keep rescale, window and geometry in functional groups, for each frame or for all."""
    own = dataset.get("PerFrameFunctionalGroupsSequence") or []
    groups = [*([own[index]] if index < len(own) else []), *(dataset.get("SharedFunctionalGroupsSequence") or [])]
    return next((group.get(sequence)[0] for group in groups if group.get(sequence)), dataset)


def pixel_size(dataset: pydicom.Dataset, index: int) -> tuple[float, float]:
    """A pixel's height and width: in millimetres, unless the file gives only their ratio."""
    for pair in (
        dataset.get("PixelSpacing"),
        for_frame(dataset, index, "PixelMeasuresSequence").get("PixelSpacing"),
        dataset.get("ImagerPixelSpacing"),
        for_frame(dataset, index, "FramePixelDataPropertiesSequence").get("ImagerPixelSpacing"),
        dataset.get("NominalScannedPixelSpacing"),
        dataset.get("PixelAspectRatio"),
    ):
        if (sides := numbers(pair, 2)) and min(sides) > 0 and 0.1 <= sides[0] / sides[1] <= 10:
            return sides[0], sides[1]
    return 1.0, 1.0


def numbers(value: Any, count: int) -> tuple[float, ...] | None:
    """A tag's numbers, unless some are missing."""
    if isinstance(value, MultiValue) and len(value) == count and all(isinstance(own, (int, float)) for own in value):
        return tuple(map(float, value))
    return None


def _decode(file: Path, dataset: pydicom.Dataset, index: int) -> Pixels:
    syntax = dataset.file_meta.get("TransferSyntaxUID")
    if syntax is None:
        implicit, little_endian = dataset.original_encoding
        explicit = pydicom.uid.ExplicitVRLittleEndian if little_endian else pydicom.uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian if implicit else explicit
    # From a path, pydicom reads the one frame instead of the whole series.
    large = syntax is not None and not syntax.is_deflated and file.stat().st_size > 64 * _LARGE_ELEMENT
    return pixels.pixel_array(file if large else dataset, index=index)


def _in_units(stored: Pixels, rescale: pydicom.Dataset) -> Pixels:
    """pydicom's own function fails on an empty slope, and on a table of other than 8 or 16 bits."""
    if rescale.get("ModalityLUTSequence"):
        return _looked_up(stored, *_table(rescale.ModalityLUTSequence[0])[:2])
    slope, intercept = _first(rescale.get("RescaleSlope")), _first(rescale.get("RescaleIntercept"))
    if slope is None and intercept is None:
        return stored
    values = stored.astype(np.float64)
    values *= slope or 1
    values += intercept or 0
    return values


def _table(item: pydicom.Dataset) -> tuple[Pixels, int, int]:
    """A lookup table's entries, the value that the first stands for, and the bits that it declares."""
    count, first, bits = item.LUTDescriptor
    count, data = count % 2**16 or 2**16, item.LUTData
    if isinstance(data, bytes):
        packed = bits == 8 and len(data) < 2 * count
        data = np.frombuffer(data, "u1" if packed else ">u2" if item.original_encoding[1] is False else "<u2")
    entries = np.atleast_1d(np.asarray(data).astype(np.uint16))[:count]
    return (entries.astype(np.uint8) if bits == 8 and entries.max() < 256 else entries), first, bits


def _looked_up(values: Pixels, entries: Pixels, first: int) -> Pixels:
    if values.dtype.kind != "u" and first >= 2**15 > values.max():  # A negative number, stored as unsigned.
        first -= 2**16
    return entries.take(values.astype(np.int32) - first, mode="clip")


def _through_table(values: Pixels, item: pydicom.Dataset) -> Pixels:
    entries, first, bits = _table(item)
    # Many files declare 16 bits whatever they hold. A table that fills a quarter of its range is believed.
    held = max(8, int(entries.max()).bit_length())
    return to_levels(_looked_up(values, entries, first), 0, 2 ** (bits if bits - 1 <= held <= bits else held) - 1)


def _file_window(values: Pixels, centre: float, width: float, function: str) -> tuple[Pixels, str]:
    if function == "SIGMOID":
        levels = to_levels(np.tanh(2 * (values.astype(np.float64) - centre) / width), -1, 1)
    elif function == "LINEAR_EXACT" or width < 1:
        levels = to_levels(values, centre - width / 2, centre + width / 2)
    else:
        levels = through_window(values, centre, width)[0]
    return levels, f"centre {centre:g}, width {width:g} (the file's)"


def _first(value: Any) -> float | None:
    value = value[0] if isinstance(value, MultiValue) and value else value
    return float(value) if isinstance(value, (int, float)) else None
