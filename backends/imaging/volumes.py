"""Cuts slices from a volume, turns them as a radiologist sees them, and windows them, whatever file they came from."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from nibabel import affines, orientations
from PIL import Image

from backends.imaging.view import PLANES, View
from backends.imaging.windows import AS_STORED, NAMED_WINDOWS, Display, Pixels, linear, parse_window, stretched
from backends.limits import MAX_PIXELS

FROM_LPS = (-1, -1, 1)
"""DICOM and ITK count towards the patient's left and back, and NIfTI the other way."""
_DISPLAY = {"axial": "SPL", "coronal": "PIL", "sagittal": "LIP"}
"""Where slices, rows and columns run to: the patient's left is on the right, and the head or face on top."""
_NEARLY_BLACK = 16


@dataclass
class Volume:
    """Slices as stored, read one at a time so that the whole is never in memory. A flat image has one."""

    shape: tuple[int, int, int]
    """Slices, rows and columns."""
    read: Callable[[int], Pixels]
    kind: Literal["image", "volume", "film"] = "volume"
    affine: Pixels = field(default_factory=lambda: np.eye(4))
    """From those three indexes to millimetres right, anterior and superior."""
    oriented: bool = False
    """Whether the file says how the patient lay. If not, `affine` gives only the shape of a voxel."""
    taken_along: int | None = 0
    """The axis along which the slices were taken, if that is known."""
    modality: str = ""
    display: Display | None = None
    """How the file asks to be drawn."""
    is_picture: bool = False
    """Its 8 bits are the result of a window already."""
    inverted: bool = False
    details: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


class Slices:
    """A volume in the plane of a view. Slices count from 1."""

    def __init__(self, volume: Volume, view: View) -> None:
        self.volume, self.view = volume, view
        self.plane, self._turn = _turn(volume, None if volume.kind == "image" else view.plane)
        self._across, down, along = np.argsort(self._turn[:, 0])
        self.count, self._area = volume.shape[self._across], volume.shape[down] * volume.shape[along]
        sizes = affines.voxel_sizes(volume.affine)
        self._aspect = float(sizes[down] / sizes[along])

    def draw(self, numbers: Sequence[int]) -> tuple[list[Image.Image], dict[str, Any]]:
        """These slices under one window, and the details of a record."""
        if len(numbers) * self._area > MAX_PIXELS:
            raise ValueError(f"{len(numbers)} of its slices are over the limit of {MAX_PIXELS:,} pixels. Choose fewer")
        values = self.values(numbers)
        display = self.display(values, values)
        return [self.picture(own, display) for own in values], self.details(numbers, display)

    def values(self, numbers: Sequence[int]) -> list[Pixels]:
        volume, forwards = self.volume, self._turn[self._across, 1] > 0
        indexes = sorted(number - 1 if forwards else self.count - number for number in numbers)
        if self._across == 0:
            values = np.stack([volume.read(index) for index in indexes])
        else:
            values = np.stack([volume.read(index).take(indexes, self._across - 1) for index in range(volume.shape[0])])
        return list(orientations.apply_orientation(values, self._turn))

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
        details = {"window": display.name, "frame": numbers[0], "frames": self.count}
        if self.volume.kind != "image":
            details |= {"slices": list(numbers), "plane": self.plane, "series": None}
        return details | self.volume.details | ({"warnings": self.volume.warnings} if self.volume.warnings else {})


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
