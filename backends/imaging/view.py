"""The settings that say how images are shown."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from backends.errors import UserError
from backends.imaging.windows import parse_window

Item = TypeVar("Item")

PLANES = ("sagittal", "coronal", "axial")
"""In the order of the axes that they cut: left to right, back to front, feet to head."""
DEFAULT_SLICES = 4
MAX_SLICES = 64
SHOWN = 8
"""The most pictures that a method gets of a whole study. One with no more than that needs no survey."""


@dataclass(frozen=True)
class View:
    """How images are shown. conf/common.yaml explains each setting."""

    window: str | Sequence[float] | None = None
    frame: int | None = None
    max_side: int = 2048
    slices: int | Sequence[int] | None = None
    series: str | int | None = None
    plane: str | None = None
    survey: bool = True
    slab: float = 5
    magnification: float | None = None
    region: Sequence[int] | None = None

    def __post_init__(self) -> None:
        parse_window(self.window)
        for name, value in (("frame", 1 if self.frame is None else self.frame), ("max_side", self.max_side)):
            if not isinstance(value, int) or value < 1:
                raise UserError(f"image.{name} must be a whole number from 1 up, not {value!r}.")
        if self.slices is not None:
            self._check_slices()
        if self.plane is not None and str(self.plane).lower() not in PLANES:
            raise UserError(f"image.plane must be axial, coronal or sagittal, not {self.plane!r}.")
        if not isinstance(self.survey, bool):
            raise UserError(f"image.survey must be true or false, not {self.survey!r}.")
        if not (isinstance(self.slab, (int, float)) and self.slab >= 0):
            raise UserError(f"image.slab must be a thickness in millimetres, or 0 for none, not {self.slab!r}.")
        if not (
            self.magnification is None or (isinstance(self.magnification, (int, float)) and self.magnification > 0)
        ):
            raise UserError(
                f"image.magnification must be an objective's power, such as 20, not {self.magnification!r}."
            )
        if self.region is not None:
            whole = isinstance(self.region, Sequence) and [type(own) for own in self.region] == [int] * 4
            if not (whole and min(self.region[:2]) >= 0 and min(self.region[2:]) > 0):
                raise UserError(f"image.region must be [left,top,width,height] in pixels, not {self.region!r}.")

    @property
    def one_frame(self) -> bool:
        """Whether a file of several frames gives only one."""
        return bool(self.frame) or not (self.survey or self.slices)

    def _check_slices(self) -> None:
        listed = self.slices if isinstance(self.slices, Sequence) else [self.slices]
        count = self.slices if isinstance(self.slices, int) else len(listed)
        if not (1 <= count <= MAX_SLICES and all(type(number) is int and number >= 1 for number in listed)):
            raise UserError(
                f"image.slices must be a count from 1 to {MAX_SLICES}, or a list of that many slices at most, "
                f"counted from 1, such as [40,44]. It is {self.slices!r}."
            )
        if self.frame is not None:
            raise UserError("image.frame and image.slices both choose what is shown. Give one of them.")

    def chosen(self, count: int) -> list[int]:
        """The slices to show of a volume with `count`, from 1 up. A single slice ignores the choice."""
        wanted = [self.frame] if self.frame else self.slices or DEFAULT_SLICES
        if isinstance(wanted, int) or count == 1:
            return evenly(range(1, count + 1), wanted if isinstance(wanted, int) else 1)
        if max(wanted) > count:
            raise ValueError(f"it has {count} slices or frames, so there is no number {max(wanted)}")
        return sorted(set(wanted))

    def chosen_volume(self, count: int) -> int:
        """Of a file with `count` volumes, from 1 up."""
        if count == 1 or (self.series is None and not self.survey):  # As in the runs from before the survey.
            return 1
        if not (str(self.series).isdecimal() and 1 <= int(str(self.series)) <= count):
            raise ValueError(f"it holds {count} volumes. Choose one, from image.series=1 to image.series={count}")
        return int(str(self.series))


def evenly(items: Sequence[Item], count: int) -> list[Item]:
    """The middles of `count` equal parts, since a volume's ends are mostly air."""
    count = min(count, len(items))
    return [items[(2 * part + 1) * len(items) // (2 * count)] for part in range(count)]
