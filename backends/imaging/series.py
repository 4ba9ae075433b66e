"""Finds the series among DICOM files, and makes one of them a volume.

highdicom gives the geometry. Its `get_volume_from_series` is not used: it holds all slices in memory, and refuses the
gaps, tilts and missing tags that real series have.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import pydicom

from backends.errors import UserError
from backends.imaging.dicom import DicomFile, Tags, count_frames, is_slide
from backends.imaging.view import View
from backends.imaging.volumes import FROM_LPS, Volume
from backends.imaging.windows import Pixels

_LISTED = 20
_SAME_PLACE = 0.01
"""Millimetres."""
_CONTRAST = "ImageType FrameType ComplexImageComponent EchoNumbers EffectiveEchoTime DiffusionBValue StackID".split()
"""Frames that differ in one of these never belong together."""
_PASS = "TemporalPositionIdentifier TemporalPositionIndex AcquisitionNumber FrameAcquisitionNumber".split()
"""These count the passes over the body, but on some scanners the steps of one pass."""
_FILMED = ("US", "XA", "RF", "ES")
"""Ultrasound, angiography, fluoroscopy and endoscopy have an order in time, and no positions."""
_ANCILLARY = re.compile(r"locali[sz]er|scout|topogram|surview|screen ?save|dose.(report|info|record)", re.IGNORECASE)


@dataclass(frozen=True)
class Frame:
    file: Path
    index: int
    uid: str
    series_uid: str
    number: int
    modality: str
    description: str
    alike: tuple[str, ...]
    """What the frames of a volume share: patient, study and size."""
    contrast: tuple[str, ...]
    orientation: tuple[float, ...]
    position: tuple[float, ...]
    location: tuple[float, ...]
    acquisition: tuple[int, ...]
    time: tuple[float, ...]
    ancillary: bool
    """A scout, a dose screen, a segmentation or a private object."""
    burned_in: bool
    slide: bool
    place: float | None = None
    """How far along its stack it lies."""


@dataclass
class Series:
    """Frames in order: of place or, in a film, of time."""

    label: str
    """What `image.series` calls it: its number, with a letter where that number has several."""
    frames: list[Frame]
    mark: str = ""
    """What sets it apart from others of its number."""

    def __str__(self) -> str:
        first, count = self.frames[0], len(self.frames)
        name = f'{first.modality} "{first.description}"' if first.description else first.modality
        return f"{self.label}: {name.strip() or 'unnamed'}, {count} slice{'s' * (count > 1)}{self.mark}"

    @property
    def is_stack(self) -> bool:
        return len(self.frames) > 1 and self.frames[0].place is not None

    @property
    def is_placed(self) -> bool:
        """A stack, or a film at one place."""
        return self.is_stack or (len(self.frames) > 1 and bool(self.frames[0].position))


def open_file(file: DicomFile, view: View) -> Volume:
    count = count_frames(file.dataset)
    if count > 1 and (view.plane or not view.one_frame):
        return open_series(chosen_series([file.path], view, file.path))
    number = view.chosen(count)[0] if view.frame else count // 2 + 1
    volume = as_volume([frame_of(file.path, file.dataset, number - 1)], lambda _: file)
    return replace(volume, kind="image", details={"frame": number, "frames": count})


def open_series(series: Series) -> Volume:
    files = len({frame.file for frame in series.frames})
    if files > 1 and not series.is_placed and series.frames[0].modality not in _FILMED:
        raise ValueError(f"its {files} images do not say where they lie. List the files as several images")
    return replace(as_volume(series.frames), details={"series": series.label})


def open_segmentation(file: DicomFile) -> Volume:
    """The frames of all segments, each at its own position."""
    volume, tags = as_volume(frames := _frames_in(file.path), lambda _: file), Tags(file.dataset, 0)
    gaps = np.diff(np.unique(np.round(_places(frames), 2)))
    volume.affine[:3, 0] *= min([tags.number("SpacingBetweenSlices") or tags.number("SliceThickness", 1), *gaps])
    return volume


def chosen_series(files: Sequence[Path], view: View, path: Path) -> Series:
    found = find_series(files)
    # A file that is one series ignores the choice. In a folder, the wrong series would go unnoticed.
    return _choose(found, None if len(files) == len(found) == 1 and not path.is_dir() else view.series, path)


def find_series(files: Sequence[Path]) -> list[Series]:
    frames: list[Frame] = []
    for file in files:
        with _naming(file, len(files)):
            frames += _frames_in(file)
    uses = Counter(frame.series_uid for frame in frames)

    def series_of(frame: Frame) -> Hashable:
        # Some anonymisers give each slice a series UID of its own.
        lone = uses[frame.series_uid] == 1 and frame.position
        return frame.number, frame.description if lone else frame.series_uid, frame.alike, frame.contrast

    stacks = [stack for group in _grouped(frames, series_of) for own in _parallel(group) for stack in _stacks(own)]
    stacks.sort(
        key=lambda stack: (stack[0].number, -len(stack), stack[0].series_uid, stack[0].alike, stack[0].contrast)
    )
    return [series for shared in _grouped(stacks, lambda stack: stack[0].number) for series in _labelled(shared)]


def as_volume(frames: Sequence[Frame], opener: Callable[[Path], DicomFile] = DicomFile) -> Volume:
    opened, files = lru_cache(1)(opener), len({frame.file for frame in frames})
    # Either way round, the same slice lends its window to all.
    middle = sorted(frames, key=lambda frame: frame.position)[len(frames) // 2]
    with _naming(middle.file, files):
        file = opened(middle.file)
    tags = Tags(file.dataset, middle.index)

    def read(index: int) -> Pixels:
        with _naming(frames[index].file, files):
            values = opened(frames[index].file).values(frames[index].index)
        return values.astype(np.float32) if values.dtype.kind == "f" and len(frames) > 1 else values

    gaps = np.diff([frame.place for frame in frames if frame.place is not None])
    gap = float(np.median(gaps)) if gaps.size else 1.0
    placed = all(frame.position and frame.orientation for frame in frames)
    volume = Volume(
        (len(frames), tags.get("Rows"), tags.get("Columns")),
        read,
        kind="volume" if gaps.size or len(frames) == 1 else "film",
        affine=_affine(middle.orientation or (1, 0, 0, 0, 1, 0), tags.pixel_size(), gap),
        oriented=bool(middle.orientation and (len(frames) == 1 or middle.position)),
        origins=np.array([frame.position for frame in frames]) * FROM_LPS if placed else None,
        in_millimetres=bool(gaps.size),
        modality=middle.modality,
        display=file.display(middle.index),
        # A file that says both means one inversion.
        inverted=tags.get("PhotometricInterpretation") == "MONOCHROME1"
        or tags.get("PresentationLUTShape") == "INVERSE",
    )
    if gaps.size and gaps.max() > 1.5 * gaps.min():
        volume.warnings.append(f"The slices lie from {gaps.min():.3g} to {gaps.max():.3g} mm apart.")
    return volume


def frame_of(file: Path, header: pydicom.Dataset, index: int) -> Frame:
    tags, kind = Tags(header, index), pydicom.uid.UID(header.get("SOPClassUID") or "")
    position, turned = tags.numbers("ImagePositionPatient"), tags.numbers("ImageOrientationPatient")
    orientation = turned if len(turned) == 6 and any(turned[:3]) and any(turned[3:]) else ()
    if len(position) == 3 and orientation and (offset := _offset(header, tags, index)):
        position = tuple(np.array(position) + offset * np.cross(orientation[:3], orientation[3:]))
    modality, description = str(tags.get("Modality") or "")[:8], str(tags.get("SeriesDescription") or "")
    shared = ("PatientID", "StudyDate", "StudyTime", "Rows", "Columns", "PhotometricInterpretation")
    return Frame(
        file,
        index,
        uid=str(tags.get("SOPInstanceUID") or file),
        series_uid=str(tags.get("SeriesInstanceUID")),
        number=int(tags.number("SeriesNumber", 1)),
        modality=modality,
        description=" ".join(description.split())[:64],
        alike=tuple(str(tags.get(name)) for name in shared),
        contrast=tuple(str(tags.get(name)) for name in _CONTRAST),
        orientation=orientation,
        position=position if len(position) == 3 else (),
        location=tags.numbers("SliceLocation"),
        acquisition=tuple(int(tags.number(name)) for name in _PASS),
        time=(tags.number("TriggerTime"), tags.number("InstanceNumber"), index),
        ancillary=bool(_ANCILLARY.search(f"{tags.get('ImageType')} {description}"))
        or ("Secondary Capture" in kind.name and not position and tags.number("NumberOfFrames") <= 1)
        or not re.search("Image|Volume|Map|^$", kind.name),
        burned_in=str(tags.get("BurnedInAnnotation")).upper() == "YES",
        slide=is_slide(header),
    )


def _labelled(stacks: Sequence[list[Frame]]) -> Iterator[Series]:
    """Those that share a number."""
    tags = [dict(zip((*_CONTRAST, *_PASS), (*own[0].contrast, *own[0].acquisition), strict=True)) for own in stacks]
    differing = [name for name in tags[0] if len({own[name] for own in tags}) > 1]
    for at, (stack, own) in enumerate(zip(stacks, tags, strict=True)):
        letter = chr(ord("a") + at % 26) * (at // 26 + 1) if len(stacks) > 1 else ""
        yield Series(f"{stack[0].number}{letter}", stack, "".join(f", {name} {own[name]}" for name in differing))


def _offset(header: pydicom.Dataset, tags: Tags, index: int) -> float:
    """SPECT and dose grids give the first frame's position only (PS3.3 C.8.4.15 and C.8.8.3.2)."""
    if offsets := header.get("GridFrameOffsetVector") and tags.numbers("GridFrameOffsetVector"):
        return offsets[index] - offsets[0]
    if tags.get("Modality") != "NM" or "PerFrameFunctionalGroupsSequence" in header:
        return 0.0
    numbers = tags.numbers("SliceVector")
    return (numbers[index] - 1 if numbers else index) * tags.number("SpacingBetweenSlices")


def _frames_in(file: Path) -> list[Frame]:
    header = pydicom.dcmread(file, force=True, stop_before_pixels=True)
    if is_slide(header):  # Each level of its pyramid counts as one frame. The label and the photograph do not count.
        shared: dict[str, Any] = {"alike": (), "contrast": ("",) * len(_CONTRAST), "position": (), "orientation": ()}
        level = replace(frame_of(file, header, 0), ancillary=False, **shared)
        return [level] if "VOLUME" in header.ImageType else []
    if header.get("Rows") and header.get("Columns"):
        return [frame_of(file, header, index) for index in range(count_frames(header))]
    kind = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
    if kind and "Image Storage" not in kind.name:  # A report, a plan or a DICOMDIR.
        return []
    if not (kind or header.preamble or file.suffix.lower() in (".dcm", ".ima")):  # Such as a file of a CD's viewer.
        return []
    raise ValueError("this is no DICOM image, or is cut short")


def _diagnostic(found: Sequence[Series]) -> list[Series]:
    """Beside a stack, a single picture or those that lie nowhere are scouts or screens, unless of another modality."""
    left = [series for series in found if not series.frames[0].ancillary]
    stacked = {own for series in left if series.is_stack for own in (series.frames[0].modality, "", "OT", "SC")}
    return [series for series in left if series.is_placed or series.frames[0].modality not in stacked]


def _choose(found: Sequence[Series], wanted: str | int | None, path: Path) -> Series:
    if not found:
        raise ValueError("it holds no DICOM image. A folder is read as a DICOM series; list other images one by one")
    name = " ".join(str(wanted).split()).casefold()
    most = max(len(series.frames) for series in found)
    matches = (
        ((_diagnostic(found) or list(found)) if wanted is None else [])
        or [series for series in found if name in (series.label, series.frames[0].series_uid)]
        or [series for series in found if name == series.frames[0].description.casefold()]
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


@contextmanager
def _naming(file: Path, among: int) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if among == 1:
            raise
        raise ValueError(f"in {file.name}, {error}") from error


def _grouped(items: Iterable[Any], key: Callable[[Any], Hashable]) -> list[list[Any]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def _parallel(frames: Sequence[Frame]) -> list[list[Frame]]:
    groups: list[list[Frame]] = []
    for same in _grouped(frames, lambda frame: frame.orientation):
        own = same[0].orientation
        near = (group for group in groups if len(group[0].orientation) == len(own))
        if group := next((group for group in near if np.allclose(group[0].orientation, own, atol=0.01)), None):
            group += same
        else:
            groups.append(same)
    return groups


def _stacks(frames: Sequence[Frame]) -> list[list[Frame]]:
    """The frames in order, without copies. Each pass over the same stretch of the body is a stack of its own."""
    frames = list({(frame.uid, frame.time, frame.acquisition, frame.position): frame for frame in frames}.values())
    places = _places(frames)
    if not places or np.ptp(places) < _SAME_PLACE:  # Films, or single pictures.
        return _grouped(sorted(frames, key=lambda own: (own.acquisition, own.time)), lambda own: own.series_uid)
    placed = [
        replace(frame, place=place) for place, frame in sorted(zip(places, frames, strict=True), key=lambda own: own[0])
    ]
    passes = [own for group in _grouped(placed, lambda frame: frame.acquisition) for own in _visits(group)]
    if not any(_overlap(*pair) for pair in pairwise(sorted(passes, key=lambda own: own[0].place))):
        return [placed]
    stacks: list[list[Frame]] = []
    for own in sorted(passes, key=lambda own: own[0].acquisition):
        if stack := next((stack for stack in stacks if not _overlap(stack, own)), None):
            stack[:] = sorted(stack + own, key=attrgetter("place"))
        else:
            stacks.append(own)
    return stacks


def _overlap(one: Sequence[Any], other: Sequence[Any]) -> bool:
    return bool(max(one[0].place, other[0].place) < min(one[-1].place, other[-1].place) + _SAME_PLACE)


def _visits(frames: Sequence[Any]) -> list[list[Any]]:
    """The first frame at each place, then the second, and so on."""
    at_place = [[frames[0]]]
    for before, frame in pairwise(frames):
        if frame.place - before.place >= _SAME_PLACE:
            at_place.append([])
        at_place[-1].append(frame)
    numbered = (pair for own in at_place for pair in enumerate(sorted(own, key=lambda frame: frame.time)))
    return [[frame for _, frame in visit] for visit in _grouped(numbered, lambda pair: pair[0])]


def _places(frames: Sequence[Frame]) -> list[float]:
    if not all(frame.position for frame in frames):
        return [frame.location[0] for frame in frames] if all(frame.location for frame in frames) else []
    positions, orientation = np.array([frame.position for frame in frames]), frames[0].orientation
    if not orientation:
        return list(positions[:, np.ptp(positions, axis=0).argmax()])
    return list(positions * FROM_LPS @ _affine(orientation, (1, 1), 1)[:3, 0])


def _affine(orientation: Sequence[float], pixel: Sequence[float], gap: float) -> Pixels:
    from highdicom.spatial import create_affine_matrix_from_attributes

    affine = create_affine_matrix_from_attributes(
        (0, 0, 0), orientation, pixel, gap, index_convention="DR", slices_first=True
    )
    return np.diag([*FROM_LPS, 1]) @ affine
