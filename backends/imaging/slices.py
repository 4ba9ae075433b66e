"""Cuts slices from a volume, turns them as a radiologist sees them, and windows them, whatever file they came from."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
from nibabel import affines, orientations
from PIL import Image

from backends.imaging.view import PLANES, SHOWN, View
from backends.imaging.volumes import Volume, squared
from backends.imaging.windows import AS_STORED, NAMED_WINDOWS, Display, Pixels, linear, parse_window, stretched
from backends.limits import MAX_PIXELS

Slab = tuple[int, int]
"""Its first and last slice."""

_DISPLAY = {"axial": "SPL", "coronal": "PIL", "sagittal": "LIP"}
"""Where slices, rows and columns run to: the patient's left is on the right, and the head or face on top."""
_NEARLY_BLACK = 16
_THICKEST = 20
"""Slices in a slab, so that a scan of a small animal or a specimen keeps its detail."""
_VALUES_AT_ONCE = 40_000_000


class Slices:
    """A volume in the plane of a view. Slices count from 1."""

    def __init__(self, volume: Volume, view: View) -> None:
        self.stored = volume
        self.plane, self._turn = _turn(volume, None if volume.kind == "image" else view.plane)
        self._across, down, along = np.argsort(self._turn[:, 0])
        self.volume = volume = squared(volume) if self._across else volume
        self.view = view
        self.count, self._area = volume.shape[self._across], volume.shape[down] * volume.shape[along]
        sizes = affines.voxel_sizes(volume.affine)
        self._aspect = float(sizes[down] / sizes[along])

    def sample(self) -> tuple[list[Image.Image], dict[str, Any]]:
        return self.draw(self.view.chosen(self.count))

    def draw(self, numbers: Sequence[int]) -> tuple[list[Image.Image], dict[str, Any]]:
        """These slices under one window, and the details of a record."""
        if len(numbers) * self._area > MAX_PIXELS:
            raise ValueError(f"{len(numbers)} of its slices are over the limit of {MAX_PIXELS:,} pixels. Choose fewer")
        values = self.values([(number, number) for number in numbers])
        display = self.display(values, values)
        return [self.picture(own, display) for own in values], self.details(numbers, display)

    def slabs(self) -> list[Slab]:
        """All slices, in runs of about `view.slab` millimetres. Those of a short volume are thinner."""
        volume = self.volume
        if self.count == 1 or not volume.in_millimetres:
            return [(number, number) for number in range(1, self.count + 1)]
        if self._across:
            places = np.arange(self.count) * affines.voxel_sizes(volume.affine)[self._across]
        else:
            places = volume.offsets()[:: int(self._turn[0, 1]), 0]
        ends = np.append(places[1:], 2 * places[-1] - places[-2])
        most, slabs = min(_THICKEST, -(-self.count // SHOWN)), [(1, 1)]
        for number in range(2, self.count + 1):
            first = slabs[-1][0]
            if number - first < most and abs(ends[number - 1] - places[first - 1]) <= 1.05 * self.view.slab:
                slabs[-1] = first, number
            else:
                slabs.append((number, number))
        return slabs

    def values(self, slabs: Sequence[Slab]) -> list[Pixels]:
        found = dict(self.each(slabs))
        return [found[slab] for slab in slabs]

    def each(self, slabs: Sequence[Slab]) -> Iterator[tuple[Slab, Pixels]]:
        """The mean of each slab, in the order of the file, since a compressed one cannot be read backwards."""
        volume, forwards = self.volume, self._turn[self._across, 1] > 0
        slabs = sorted(slabs, reverse=not forwards)
        at_once = max(1, _VALUES_AT_ONCE // self._area) if self._across else 1
        for start in range(0, len(slabs), at_once):
            some = slabs[start : start + at_once]
            runs = [range(a - 1, b) if forwards else range(self.count - b, self.count - a + 1) for a, b in some]
            indexes = [index for run in runs for index in run]
            if self._across:
                axis, every = self._across - 1, range(volume.shape[0])
                lines = (_means(volume.read(index).take(indexes, axis), runs, axis) for index in every)
                first = next(lines)
                values = np.fromiter(chain([first], lines), (first.dtype, first.shape), len(every))
            else:
                values = _means(np.stack([volume.read(index) for index in indexes]), runs, 0)
            yield from zip(sorted(some), orientations.apply_orientation(values, self._turn), strict=True)

    def display(self, sample: Sequence[Pixels], shown: Iterable[Pixels]) -> Display:
        """The user's window, else the file's, else the range of all that is `shown`."""
        volume, window = self.volume, parse_window(self.view.window)
        if sample[0].ndim == 3 and sample[0].dtype == np.uint8:
            return AS_STORED
        if window and not volume.is_picture:
            # Where the file does not say what it is, air and fat give a CT away.
            unknown = volume.modality in ("", "OT", "SC")
            if volume.modality == "CT" or (unknown and any((own < -50).mean() > 0.01 for own in sample)):
                return linear(*window)
            if window not in NAMED_WINDOWS.values():
                values = np.array(sample)
                _check_window(values if unknown else values[values >= np.nanmean(values)], *window)
                return linear(*window)
        if volume.display is AS_STORED and any(0 <= np.nanmin(own) < np.nanmax(own) for own in sample):
            return stretched(shown) if np.nanmax(sample) < _NEARLY_BLACK else AS_STORED
        return volume.display or stretched(shown)

    def picture(self, values: Pixels, display: Display) -> Image.Image:
        levels = display.draw(values)
        levels = np.invert(levels) if self.volume.inverted and levels.ndim == 2 else levels
        image = Image.fromarray(np.where(np.isnan(values), 0, levels) if values.dtype.kind == "f" else levels)
        height = image.height * self._aspect
        scale = min(1.0, self.view.max_side / max(image.width, height))
        size = max(1, round(image.width * scale)), max(1, round(height * scale))
        image = image.resize(size, Image.Resampling.LANCZOS, reducing_gap=3.0)
        is_grey = image.mode == "RGB" and not np.ptp(np.asarray(image), axis=2).any()
        return image.getchannel("R") if is_grey else image  # The same pixels in a third of the bytes.

    def details(self, numbers: Sequence[int], display: Display) -> dict[str, Any]:
        details: dict[str, Any] = {"window": display.name, "frame": numbers[0], "frames": self.count}
        if self.volume.kind != "image":
            details |= {"slices": list(numbers), "plane": self.plane, "series": None}
        details |= self.volume.details | ({"film": True} if self.volume.kind == "film" else {})
        if details["frames"] > 1:
            details["share"] = round(len(numbers) / details["frames"], 4)
        return details | ({"warnings": self.volume.warnings} if self.volume.warnings else {})


def _means(values: Pixels, runs: Sequence[range], axis: int) -> Pixels:
    """Of runs that lie one after the other along `axis`. Padding does not count."""
    if values.shape[axis] == len(runs):
        return values
    starts, known = np.cumsum([0, *map(len, runs[:-1])]), np.isfinite(values)
    sums = np.add.reduceat(np.where(known, values, 0), starts, axis, np.float32)
    return sums / np.add.reduceat(known, starts, axis, np.float32)


def _check_window(tissue: Pixels, centre: float, width: float) -> None:
    """A window in numbers may be meant for another file of the dataset."""
    if (white := (tissue > centre + width / 2).mean() > 0.99) or not (tissue > centre - width / 2).any():
        raise ValueError(
            f"image.window={centre:g}/{width:g} leaves it {'white' if white else 'black'}. "
            "Leave the setting out, or name a CT window, which applies to CT alone"
        )


def _turn(volume: Volume, plane: str | None) -> tuple[str | None, Pixels]:
    """The plane, and for each stored axis where it goes in the display and whether it is flipped."""
    if plane and (volume.kind == "film" or not volume.oriented):
        raise ValueError(f"it does not say how its slices lie, so it has no {plane} plane. Leave image.plane out")
    if not volume.oriented:
        return None, np.array([[0, 1], [1, 1], [2, 1]])
    lies = orientations.io_orientation(volume.affine)
    plane = (plane or ("axial" if volume.taken_along is None else PLANES[int(lies[volume.taken_along, 0])])).lower()
    turn = orientations.ornt_transform(lies, orientations.axcodes2ornt(_DISPLAY[plane]))
    if volume.kind == "film":
        turn[0, 1] = 1  # Time runs forwards.
    return plane, turn
