"""What every reader gives: slices as stored, and where they lie."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Literal

import numpy as np

from backends.imaging.windows import Display, Pixels
from backends.limits import check_voxels

Kind = Literal["image", "volume", "film"]

FROM_LPS = (-1, -1, 1)
"""DICOM and ITK count towards the patient's left and back, and NIfTI the other way."""


@dataclass
class Volume:
    """Slices as stored, read one at a time so that the whole is never in memory. A flat image has one."""

    shape: tuple[int, int, int]
    """Slices, rows and columns."""
    read: Callable[[int], Pixels]
    kind: Kind = "volume"
    affine: Pixels = field(default_factory=lambda: np.eye(4))
    """From those three indexes to millimetres right, anterior and superior."""
    oriented: bool = False
    """Whether the file says how the patient lay. If not, `affine` gives only the shape of a voxel."""
    origins: Pixels | None = None
    """Where each slice's first voxel lies, if `affine` does not tell."""
    in_millimetres: bool = False
    """Whether the distance between slices is known."""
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

    def corners(self) -> Pixels:
        """Where each slice's first voxel lies."""
        steps = np.arange(self.shape[0])[:, None] * self.affine[:3, 0]
        return self.affine[:3, 3] + steps if self.origins is None else self.origins

    def axes(self) -> Pixels:
        """As columns: a millimetre through the slices at right angles, a row down, and a column along."""
        normal = np.cross(self.affine[:3, 1], self.affine[:3, 2])
        normal *= np.sign(normal @ self.affine[:3, 0]) / np.linalg.norm(normal)
        return np.column_stack([normal, self.affine[:3, 1:3]])

    def offsets(self) -> Pixels:
        """Of each slice from the first, in the units of `axes`."""
        return np.linalg.solve(self.axes(), (self.corners() - self.corners()[0]).T).T


def which_volume(number: int, volumes: int) -> dict[str, str | int]:
    """The details of a file that holds several."""
    return {"series": str(number), "volumes": volumes} if volumes > 1 else {}


def squared(volume: Volume) -> Volume:
    """On an even grid with right angles. A tilted gantry shifts each slice, and uneven gaps stretch the body."""
    offsets = volume.offsets()
    places, shifts = offsets[:, 0], np.round(offsets[:, 1:] - offsets[:, 1:].min(axis=0)).astype(int)
    gaps, margin = np.diff(places), shifts.max(axis=0)
    if not gaps.size or (np.ptp(gaps) <= 0.05 * gaps.min() and not margin.any()):
        return volume
    count = min(round(places[-1] / gaps.min()) + 1, 8 * len(places))
    shape = count, volume.shape[1] + int(margin[0]), volume.shape[2] + int(margin[1])
    check_voxels(*shape[::-1])

    @lru_cache(2)
    def shifted(index: int) -> Pixels:
        values = volume.read(index).astype(np.float32)
        edges = [*zip(shifts[index], margin - shifts[index], strict=True), (0, 0)]
        return np.pad(values, edges[: values.ndim], constant_values=np.nan)

    def read(index: int) -> Pixels:
        below, share = divmod(np.interp(places[-1] * index / (count - 1), places, range(len(places))).round(2), 1)
        return shifted(int(below)) * (1 - share) + shifted(int(below) + 1) * share if share else shifted(int(below))

    affine = volume.affine.copy()
    affine[:3, 0] = volume.axes()[:, 0] * places[-1] / (count - 1)
    return replace(volume, shape=shape, read=read, affine=affine, origins=None)
