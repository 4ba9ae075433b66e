"""One DICOM file: its frames' tags and values, and how it asks to be drawn."""

import io
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import encaps, pixels
from pydicom.multival import MultiValue

from backends.imaging import jpeg
from backends.imaging.video import Video
from backends.imaging.windows import AS_STORED, Display, Pixels, linear, to_levels
from backends.limits import MAX_FRAMES, check_pixels

_LARGE_ELEMENT = 2**20

jpeg.register()


class Tags:
    """Those of one frame. Enhanced files keep them in functional groups, and SPECT with its detector."""

    def __init__(self, dataset: pydicom.Dataset, index: int) -> None:
        own = dataset.get("PerFrameFunctionalGroupsSequence") or []
        groups = [*([own[index]] if index < len(own) else []), *(dataset.get("SharedFunctionalGroupsSequence") or [])]
        items = [tag.value[0] for group in groups for tag in group if tag.VR == "SQ" and tag.value and tag.keyword]
        self._places = [*items, dataset, *(dataset.get("DetectorInformationSequence") or [])]

    def get(self, name: str) -> Any:
        tag = pydicom.tag.Tag(name)
        return next((own[tag].value for own in self._places if tag in own and not own[tag].is_empty), None)

    def numbers(self, name: str) -> tuple[float, ...]:
        """Empty if any is missing."""
        values = value if isinstance(value := self.get(name), (MultiValue, list)) else [value]
        return tuple(map(float, values)) if all(isinstance(own, (int, float)) for own in values) else ()

    def number(self, name: str, default: float = 0.0) -> float:
        return (*self.numbers(name), default)[0]

    def pixel_size(self) -> Sequence[float]:
        """Height and width: in millimetres, unless the file gives only their ratio."""
        names = "PixelSpacing", "ImagerPixelSpacing", "NominalScannedPixelSpacing", "PixelAspectRatio"
        pairs = (own for own in map(self.numbers, names) if len(own) == 2 and min(own) > 0)
        return next((pair for pair in pairs if 0.1 <= pair[0] / pair[1] <= 10), (1.0, 1.0))


class DicomFile:
    def __init__(self, file: Path) -> None:
        self.path = file
        self.dataset = dataset = pydicom.dcmread(file, force=True, defer_size=_LARGE_ELEMENT)
        self._keywords = [name for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData") if name in dataset]
        if not self._keywords:
            raise ValueError("this DICOM file holds no pixel data, or is cut short")
        check_pixels(int(dataset.Columns), int(dataset.Rows))
        if "TransferSyntaxUID" not in dataset.file_meta:
            implicit, little_endian = dataset.original_encoding
            explicit = pydicom.uid.ExplicitVRLittleEndian if little_endian else pydicom.uid.ExplicitVRBigEndian
            dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian if implicit else explicit

    def values(self, index: int) -> Pixels:
        """A frame's colours, or its values in the modality's units with NaN for padding."""
        stored, tags = self._decode(index), Tags(self.dataset, index)
        if self.dataset.PhotometricInterpretation == "PALETTE COLOR":
            colours = pixels.apply_color_lut(stored, self.dataset)[..., :3]
            # Some files keep 8-bit colours in 16-bit palette entries.
            return to_levels(colours, 0, 65535 if int(colours.max()) > 255 else 255)
        if stored.ndim == 3:
            return stored
        values = _in_units(stored, tags)
        if ends := tags.numbers("PixelPaddingValue"):
            # The cast mends a negative number that was stored as unsigned.
            padding = np.array(ends + tags.numbers("PixelPaddingRangeLimit"), np.int64).astype(stored.dtype)
            return np.where((stored >= padding.min()) & (stored <= padding.max()), np.nan, values)
        return values

    def display(self, index: int) -> Display | None:
        """The frame's own window or table, if it has one."""
        tags = Tags(self.dataset, index)
        if tags.number("SamplesPerPixel") > 1 or tags.get("PhotometricInterpretation") == "PALETTE COLOR":
            return None
        if (width := tags.number("WindowWidth")) > 0 and (centres := tags.numbers("WindowCenter")):
            return _window(centres[0], width, str(tags.get("VOILUTFunction")).upper())
        if tables := tags.get("VOILUTSequence"):
            entries, first, bits = _table(tables[0])
            # Many files declare 16 bits whatever they hold. A table that fills a quarter of its range is believed.
            held = max(8, int(entries.max()).bit_length())
            levels = to_levels(entries, 0, 2 ** (bits if bits - 1 <= held <= bits else held) - 1)
            return Display("the file's lookup table", lambda values: _looked_up(values, levels, first))
        plain = tags.number("BitsStored") == 8 and _in_units(np.zeros(1, np.uint8), tags).dtype == np.uint8
        return AS_STORED if plain and not tags.number("PixelRepresentation") else None

    def _decode(self, index: int) -> Pixels:
        syntax, keyword = self.dataset.file_meta.TransferSyntaxUID, self._keywords[0]
        if syntax in pydicom.uid.MPEGTransferSyntaxes:
            return self._video.frame(index)
        element: Any = self.dataset.get_item(keyword, keep_deferred=True)
        if element.value is not None or syntax.is_deflated or count_frames(self.dataset) == 1:
            return pixels.pixel_array(self.dataset, index=index)
        with self.path.open("rb") as stream:  # The one frame, without the other frames or their tags.
            stream.seek(element.value_tell)
            options = pixels.as_pixel_options(self.dataset, pixel_keyword=keyword, pixel_vr=element.VR or "OW")
            return pixels.get_decoder(syntax).as_array(stream, index=index, **options)[0]

    @cached_property
    def _video(self) -> Video:
        _, *fragments = encaps.generate_fragments(self.dataset.PixelData)  # The first is the table of offsets.
        return Video(io.BytesIO(b"".join(fragments)))


def count_frames(dataset: pydicom.Dataset) -> int:
    if (count := int(dataset.get("NumberOfFrames") or 1)) > MAX_FRAMES:
        raise ValueError(f"it is over the limit of {MAX_FRAMES:,} frames")
    return count


def is_slide(dataset: pydicom.Dataset) -> bool:
    return bool(dataset.get("SOPClassUID") == pydicom.uid.VLWholeSlideMicroscopyImageStorage)


def _in_units(stored: Pixels, tags: Tags) -> Pixels:
    """pydicom's own function fails on an empty slope, and on a table of other than 8 or 16 bits."""
    if tables := tags.get("ModalityLUTSequence"):
        return _looked_up(stored, *_table(tables[0])[:2])
    if not (tags.numbers("RescaleSlope") or tags.numbers("RescaleIntercept")):
        return stored
    values = stored.astype(np.float64)
    values *= tags.number("RescaleSlope") or 1
    values += tags.number("RescaleIntercept")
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


def _window(centre: float, width: float, function: str) -> Display:
    name = f"centre {centre:g}, width {width:g} (the file's)"
    if function == "SIGMOID":
        return Display(name, lambda values: to_levels(np.tanh(2 * (values.astype(float) - centre) / width), -1, 1))
    if function == "LINEAR_EXACT" or width < 1:
        return Display(name, lambda values: to_levels(values, centre - width / 2, centre + width / 2))
    return Display(name, linear(centre, width).draw)
