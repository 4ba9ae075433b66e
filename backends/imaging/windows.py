"""Maps pixel values of any depth to the 256 levels that a model is shown."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backends.errors import UserError

Pixels = NDArray[Any]
Window = tuple[float, float] | None

NAMED_WINDOWS = {"lung": (-600.0, 1500.0), "bone": (400.0, 1800.0), "brain": (40.0, 80.0), "soft_tissue": (50.0, 400.0)}
"""Centre and width, in Hounsfield units."""


@dataclass(frozen=True)
class Display:
    """A way from values to levels, and what a record calls it."""

    name: str | None
    draw: Callable[[Pixels], Pixels]


AS_STORED = Display(None, lambda values: values if values.dtype == np.uint8 else to_levels(values, 0, 255))


def parse_window(window: str | Sequence[float] | None) -> Window:
    """Centre and width from a name, a pair, or text such as `40/400`. None leaves the choice to the file."""
    if window is None:
        return None
    if isinstance(window, str) and (name := re.sub(r"[ -]", "_", window.strip().lower())) in NAMED_WINDOWS:
        return NAMED_WINDOWS[name]
    try:
        centre, width = map(
            float, re.split(r"\s*[,/:]\s*", window.strip("[]() ")) if isinstance(window, str) else window
        )
    except (TypeError, ValueError):
        centre = width = math.nan
    if not (math.isfinite(centre) and 1 <= width < math.inf):
        raise UserError(
            f"The window {window!r} is unknown. Choose one of {', '.join(NAMED_WINDOWS)}, "
            "or give a centre and a width of at least 1, such as 40/400."
        )
    return centre, width


def linear(centre: float, width: float) -> Display:
    """DICOM's linear window (PS3.3 C.11.2.1.2)."""
    low = centre - width / 2
    high = low + max(width - 1, 1e-6)
    return Display(f"centre {centre:g}, width {width:g}", lambda values: to_levels(values, low, high))


def stretched(slices: Iterable[Pixels]) -> Display:
    """Over the range of these values, without NaN and without the padding around a CT's field of view."""
    ranges = [(float(own.min()), float(own.max())) for own in map(_measured, slices) if own.size] or [(0.0, 0.0)]
    low, high = min(low for low, _ in ranges), max(high for _, high in ranges)
    return Display(f"stretched from {low:g} to {high:g}", lambda values: to_levels(values, low, high))


def to_levels(values: Pixels, low: float, high: float) -> Pixels:
    levels: np.ndarray = values.astype(np.float32 if values.dtype.itemsize <= 2 else np.float64)
    levels -= low
    levels *= 255 / (high - low) if high > low else 0
    np.nan_to_num(levels, copy=False)
    return levels.clip(0, 255, out=levels).round(out=levels).astype(np.uint8)


def _measured(values: Pixels) -> Pixels:
    values = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    # Converted CTs declare no padding. It is one value far below air, with nothing in between.
    if (lowest := values.min(initial=0)) <= -1500 and (rest := values[values > lowest]).min(initial=0) >= -1100:
        return rest
    return values
