"""Finds the series among DICOM files, and makes one of them a volume.

highdicom gives the geometry. Its `get_volume_from_series` is not used: it holds all slices in memory, and refuses the
gaps, tilts and missing tags that real series have.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pydicom

from backends.errors import UserError
from backends.imaging import dicom
from backends.imaging.volumes import Volume
from backends.imaging.windows import Pixels, Window

_LISTED = 20
_SAME_PLACE = 0.01
"""Millimetres."""
_REPEATS = ("EchoNumbers", "TemporalPositionIdentifier", "TriggerTime", "DiffusionBValue", "AcquisitionNumber")
"""What tells apart slices that were taken at one place."""


@dataclass(frozen=True)
class _Frame:
    file: Path
    index: int
    uid: str
    position: tuple[float, ...] | None
    orientation: tuple[float, ...] | None
    location: float | None
    repeat: tuple[float, ...]


@dataclass
class Series:
    """Slices of one size and orientation, each at a place of its own."""

    label: str
    """What `image.series` calls it: its number, with a letter where that number has several."""
    uid: str = field(repr=False)
    modality: str
    description: str
    size: tuple[int, int]
    frames: list[_Frame] = field(repr=False)
    places: list[float] = field(default_factory=list, repr=False)
    """How far along the stack each frame lies, in rising order. Empty if the frames do not say."""

    def __str__(self) -> str:
        named = f' "{self.description}"' if self.description else ""
        count = f"{len(self.frames)} slice{'s' * (len(self.frames) > 1)}"
        return f"{self.label}: {f'{self.modality}{named}'.strip() or 'unnamed'}, {count}"


def find_series(files: Sequence[Path]) -> list[Series]:
    groups: dict[tuple[Any, ...], list[Series]] = defaultdict(list)
    for file in files:
        with _naming(file, len(files)):
            _add(file, groups)
    found = [own for group in groups.values() for series in group for own in _by_place(series)]
    found.sort(key=lambda series: (int(series.label), series.uid, -len(series.frames)))
    counts, seen = Counter(series.label for series in found), Counter[str]()
    for series in found:
        if counts[number := series.label] > 1:
            series.label += chr(ord("a") + seen[number] % 26) * (seen[number] // 26 + 1)
            seen[number] += 1
    return found


def choose_series(found: Sequence[Series], wanted: str | int | None, path: Path) -> Series:
    if not found:
        raise ValueError("it holds no DICOM image. A folder is read as a DICOM series; list other images one by one")
    name = " ".join(str(wanted).split()).casefold()
    most = max(len(series.frames) for series in found)
    matches = (
        (list(found) if wanted is None else [])
        or [series for series in found if name in (series.label, series.uid)]
        or [series for series in found if name == series.description.casefold()]
        or [series for series in found if name == "largest" and len(series.frames) == most]
    )
    if len(matches) == 1:
        return matches[0]
    listed = "; ".join(map(str, found[:_LISTED])) + f"; and {len(found) - _LISTED} more" * (len(found) > _LISTED)
    problem = "" if wanted is None else f", and image.series={wanted} fits {len(matches) or 'none'} of them"
    raise UserError(
        f"{path} holds {len(found)} series{problem}. Choose one by its number or description, "
        f"such as image.series={max(found, key=lambda series: len(series.frames)).label}. They are {listed}."
    )


def as_volume(series: Series) -> Volume:
    frames = series.frames
    files = len({frame.file for frame in frames})
    if files > 1 and not series.places:
        raise ValueError(
            f"its {files} images do not say where they lie, so they are no volume. List the files as several images"
        )
    opened = lru_cache(1)(dicom.open_dicom)
    # Either way round, the same slice lends its window to all.
    middle = sorted(frames, key=lambda frame: frame.position or ())[len(frames) // 2]
    with _naming(middle.file, files):
        header = opened(middle.file)

    def read(index: int) -> Pixels:
        frame = frames[index]
        with _naming(frame.file, files):
            values, valid = dicom.read_values(frame.file, opened(frame.file), frame.index)
        if valid is not None and not valid.all():
            values = np.where(valid, values, np.nan)
        return values.astype(np.float32) if values.dtype.kind == "f" else values

    def draw(values: Pixels, window: Window) -> tuple[Pixels, dict[str, Any]]:
        valid = np.isfinite(values)  # Padding counts for no range, and is drawn as the lowest value.
        return dicom.draw(np.where(valid, values, values[valid].min(initial=0)), valid, header, middle.index, window)

    gaps = np.diff(series.places) if len(series.places) > 1 else np.ones(1)
    gap, orientation = float(np.median(gaps)), middle.orientation
    affine = _affine(orientation or (1, 0, 0, 0, 1, 0), dicom.pixel_size(header, middle.index), gap)
    oriented = bool(orientation and (len(frames) == 1 or (series.places and middle.position)))
    volume = Volume((len(frames), *series.size), affine, read, draw, oriented, details={"series": series.label})
    if gaps.max() > 1.5 * gaps.min():
        volume.warnings.append(
            f"The slices lie from {gaps.min():.3g} to {gaps.max():.3g} mm apart, so some may be missing."
        )
    return volume


@contextmanager
def _naming(file: Path, among: int) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if among == 1:
            raise
        raise ValueError(f"in {file.name}, {error}") from error


def _add(file: Path, groups: dict[tuple[Any, ...], list[Series]]) -> None:
    """Puts a file's frames with those of the same series, size and orientation."""
    header = pydicom.dcmread(file, force=True, stop_before_pixels=True)
    if not (header.get("Rows") and header.get("Columns")):
        kind = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
        if kind and "Image Storage" not in kind.name:  # A report, a plan or a DICOMDIR.
            return
        raise ValueError("this is no DICOM image, or is cut short")
    uid, number = str(header.get("SeriesInstanceUID") or ""), header.get("SeriesNumber")
    label, size = str(int(number) if isinstance(number, int) else 1), (header.Rows, header.Columns)
    group = groups[uid, label, size, header.get("PhotometricInterpretation")]
    for index in range(dicom.count_frames(header)):
        frame = _frame(file, header, index)
        series = next((own for own in group if _parallel(own.frames[0], frame)), None)
        if series is None:
            description = " ".join(str(header.get("SeriesDescription") or "").split())[:64]
            group.append(series := Series(label, uid, str(header.get("Modality") or "")[:8], description, size, []))
        series.frames.append(frame)


def _frame(file: Path, header: pydicom.Dataset, index: int) -> _Frame:
    position = dicom.for_frame(header, index, "PlanePositionSequence").get("ImagePositionPatient")
    turned = dicom.for_frame(header, index, "PlaneOrientationSequence").get("ImageOrientationPatient")
    orientation, location = dicom.numbers(turned, 6), header.get("SliceLocation")
    repeat = [header.get(name) for name in (*_REPEATS, "InstanceNumber")]
    return _Frame(
        file,
        index,
        str(header.get("SOPInstanceUID") or file),
        dicom.numbers(position, 3),
        orientation if orientation and np.cross(orientation[:3], orientation[3:]).any() else None,
        float(location) if isinstance(location, float) else None,
        (*(float(value) if isinstance(value, (int, float)) else 0.0 for value in repeat), index),
    )


def _parallel(one: _Frame, other: _Frame) -> bool:
    if one.orientation and other.orientation:
        return all(abs(a - b) < 0.01 for a, b in zip(one.orientation, other.orientation, strict=True))
    return one.orientation == other.orientation


def _by_place(series: Series) -> list[Series]:
    """The frames in order. Echoes or phases, which visit each place again, become a series each."""
    places = _places(series.frames)
    in_one_file = len({frame.file for frame in series.frames}) == 1
    if not places or (in_one_file and max(places) - min(places) < _SAME_PLACE):
        return [series]  # A film keeps its order.
    ordered = sorted(zip(places, series.frames, strict=True), key=lambda pair: pair[0])
    at_place = [[ordered[0]]]
    for before, pair in pairwise(ordered):
        if pair[0] - before[0] >= _SAME_PLACE:
            at_place.append([])
        at_place[-1].append(pair)
    stacks: dict[int, Series] = {}
    for pairs in at_place:
        copies_once = {(frame.uid, frame.repeat): (place, frame) for place, frame in pairs}
        for visit, (place, frame) in enumerate(sorted(copies_once.values(), key=lambda pair: pair[1].repeat)):
            stack = stacks.setdefault(visit, Series(**{**vars(series), "frames": [], "places": []}))
            stack.frames.append(frame)
            stack.places.append(place)
    return list(stacks.values())


def _places(frames: Sequence[_Frame]) -> list[float]:
    positions, orientation = [frame.position for frame in frames if frame.position], frames[0].orientation
    if len(positions) == len(frames):
        normal = _affine(orientation, (1, 1), 1)[:3, 0] * (-1, -1, 1) if orientation else None
        along = np.eye(3)[np.ptp(positions, axis=0).argmax()] if normal is None else normal
        return list(np.array(positions) @ along)
    locations = [frame.location for frame in frames if frame.location is not None]
    return locations if len(locations) == len(frames) else []


def _affine(orientation: Sequence[float], pixel: Sequence[float], gap: float) -> Pixels:
    from highdicom.spatial import create_affine_matrix_from_attributes

    affine = create_affine_matrix_from_attributes(
        (0, 0, 0), orientation, pixel, gap, index_convention="DR", slices_first=True
    )
    return np.diag([-1, -1, 1, 1]) @ affine  # DICOM counts towards the left and the back, NIfTI the other way.
