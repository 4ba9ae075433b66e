"""Cuts the chosen slices from a volume and turns them as a radiologist sees them, whatever file it came from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from nibabel import affines, orientations

from backends.imaging.view import PLANES, View
from backends.imaging.windows import Pixels, Window, parse_window
from backends.limits import MAX_PIXELS

_DISPLAY = {"axial": "SPL", "coronal": "PIL", "sagittal": "LIP"}
"""Where slices, rows and columns run to: the patient's left is on the right, and the head or face on top."""


@dataclass
class Volume:
    """Slices as stored, read one at a time so that the whole is never in memory."""

    shape: tuple[int, int, int]
    """Slices, rows and columns."""
    affine: Pixels
    """From those three indexes to millimetres right, anterior and superior."""
    read: Callable[[int], Pixels]
    draw: Callable[[Pixels, Window], tuple[Pixels, dict[str, Any]]]
    """From the values of all chosen slices to 8-bit pixels, and the details of their window."""
    oriented: bool = True
    """Whether the file says how the patient lay. If not, `affine` gives only the size of a voxel."""
    taken_along: int | None = 0
    """The axis along which the slices were taken, if that is known."""
    details: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def cut(volume: Volume, view: View) -> tuple[Pixels, dict[str, Any]]:
    """The chosen slices as one 8-bit array, and which they are."""
    plane, turn = _turn(volume, view.plane and view.plane.lower())
    across, down, along = np.argsort(turn[:, 0])
    count = volume.shape[across]
    numbers = view.chosen(count)
    if len(numbers) * volume.shape[down] * volume.shape[along] > MAX_PIXELS:
        raise ValueError(f"{len(numbers)} of its slices are over the limit of {MAX_PIXELS:,} pixels. Choose fewer")
    indexes = sorted(number - 1 if turn[across, 1] > 0 else count - number for number in numbers)
    if across == 0:
        values = np.stack([volume.read(index) for index in indexes])
    else:
        values = np.stack([volume.read(index).take(indexes, across - 1) for index in range(volume.shape[0])])
    levels, drawn = volume.draw(orientations.apply_orientation(values, turn), parse_window(view.window))
    sizes = affines.voxel_sizes(volume.affine)
    return levels, {
        **drawn,
        **volume.details,
        "frame": numbers[0],
        "frames": count,
        "slices": numbers,
        "plane": plane,
        "pixel_aspect": float(sizes[down] / sizes[along]),
        "warnings": volume.warnings + drawn.get("warnings", []),
    }


def _turn(volume: Volume, plane: str | None) -> tuple[str | None, Pixels]:
    """The plane, and for each stored axis where it goes in the display and whether it is flipped."""
    if not volume.oriented:
        if plane:
            raise ValueError(f"it does not say how the patient lay, so it has no {plane} plane. Leave image.plane out")
        return None, np.array([[0, 1], [1, 1], [2, 1]])
    lies = orientations.io_orientation(volume.affine)
    plane = plane or ("axial" if volume.taken_along is None else PLANES[int(lies[volume.taken_along, 0])])
    return plane, orientations.ornt_transform(lies, orientations.axcodes2ornt(_DISPLAY[plane]))
