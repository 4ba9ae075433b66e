"""Maps pixel values of any depth to the 256 levels that a model is shown."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backends.errors import UserError

Pixels = NDArray[Any]
Window = tuple[float, float] | None

NAMED_WINDOWS = {"lung": (-600.0, 1500.0), "bone": (400.0, 1800.0), "brain": (40.0, 80.0), "soft_tissue": (50.0, 400.0)}
"""Centre and width, in Hounsfield units."""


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


def through_window(values: Pixels, centre: float, width: float) -> tuple[Pixels, str]:
    """DICOM's linear window (PS3.3 C.11.2.1.2), and its description."""
    low = centre - width / 2
    return to_levels(values, low, low + max(width - 1, 1e-6)), f"centre {centre:g}, width {width:g}"


def misfit(values: Pixels, window: Window, modality: str = "") -> dict[str, list[str]]:
    """The `warnings` of a scan's details, if the user's window does not suit these values."""
    if not window:
        return {}
    centre, width = window
    # Where the file does not say what it is, air gives a CT away.
    unknown = modality in ("", "OT", "SC")
    is_ct = modality == "CT" or (unknown and (values < -200).mean() > 0.01)
    white, black = (values > centre + width / 2).mean(), (values < centre - width / 2).mean()
    if not is_ct and window in NAMED_WINDOWS.values():
        what = "has no sign of Hounsfield units" if unknown else f"is {modality[:8]}"
        problem = f"is for CT, and this image {what}"
    elif white > (0.99 if is_ct else 1 / 3) or black > 0.99:
        problem = f"leaves much of this image {'white' if white > black else 'black'}"
    else:
        return {}
    return {"warnings": [f"The window {centre:g}/{width:g} {problem}. Without image.window, it gets its own."]}


def stretched(values: Pixels, valid: Pixels | None = None) -> tuple[Pixels, str]:
    """The image over its own range of values, and its description. `valid` leaves padding out of that range."""
    low, high = value_range(values if valid is None else values[valid])
    return to_levels(values, low, high), f"stretched from {low:g} to {high:g}"


def value_range(values: Pixels) -> tuple[float, float]:
    counted = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    return (float(counted.min()), float(counted.max())) if counted.size else (0.0, 0.0)


def to_levels(values: Pixels, low: float, high: float) -> Pixels:
    levels: np.ndarray = values.astype(np.float32 if values.dtype.itemsize <= 2 else np.float64)
    levels -= low
    levels *= 255 / (high - low) if high > low else 0
    np.nan_to_num(levels, copy=False)
    return levels.clip(0, 255, out=levels).round(out=levels).astype(np.uint8)
