"""Finds an image again after it was resized, recompressed or cropped by up to a tenth at each edge.

An image's sketch is the low frequencies of its middle, as in a perceptual hash. A crop would move that middle, so the
other image is searched for it, under every position of its four edges.
"""

from collections.abc import Iterable
from functools import cache
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Numbers = NDArray[np.float32]

_SIDE, _FREQUENCIES = 96, 16
_MARGIN = 0.1
_MARGINS = tuple(np.linspace(0, 0.18, 10))
"""Where the edge of a sketch can lie, if either image is cropped by a tenth."""
_WEIGHTS = np.hypot(*np.indices((_FREQUENCIES, _FREQUENCIES), np.float32)) ** 1.5
"""All chests have the same outline, so finer detail must count for more."""
_LEAST_COSINE = 0.93
"""On SLAKE's validation images, copies reach 0.95. Of other images, only four pairs pass 0.87."""
_LEAST_DETAIL = 0.08
"""The share of an image that must not be flat. Plainer drawings look alike without being copies."""
_CANDIDATES, _COARSE = 64, 6
"""So many sketches are searched for in full. They are chosen by so many frequencies."""


def sketches(pictures: Iterable[Image.Image]) -> set[str]:
    """As hexadecimal text. A plain picture has none."""
    found = set()
    for pixels in map(_thumbnail, pictures):
        (spectrum,) = _spectra(pixels, (_MARGIN,))
        if (np.hypot(*np.gradient(pixels)) > 1).mean() >= _LEAST_DETAIL and spectrum.any():
            found.add((127 * spectrum / abs(spectrum).max()).round().astype(np.int8).tobytes().hex())
    return found


class Sketches:
    """Those of many images, among which the originals of another are looked up."""

    def __init__(self, known: Iterable[str]) -> None:
        self._known = sorted(set(known))
        values = np.frombuffer(bytes.fromhex("".join(self._known)), np.int8)
        self._spectra = values.reshape(-1, _FREQUENCIES, _FREQUENCIES)
        self._coarse = _unit(self._spectra[:, :_COARSE, :_COARSE])
        self._found: dict[int, list[str]] = {}

    def matching(self, pictures: Iterable[Image.Image]) -> set[str]:
        """The sketches of the images of which one of these pictures is a near copy."""
        found: set[str] = set()
        for pixels in map(_thumbnail, pictures if self._known else ()):
            if (key := hash(pixels.tobytes())) not in self._found:
                self._found[key] = self._search(pixels)
            found.update(self._found[key])
        return found

    def _search(self, pixels: Numbers) -> list[str]:
        coarse = _unit(_spectra(pixels, _MARGINS[1::3])[:, :_COARSE, :_COARSE])
        likest = np.argsort(-(coarse @ self._coarse.T).max(0))[:_CANDIDATES]
        cosines = (_unit(_spectra(pixels, _MARGINS)) @ _unit(self._spectra[likest]).T).max(0)
        return [self._known[place] for place in likest[cosines >= _LEAST_COSINE]]


def _thumbnail(picture: Image.Image) -> Numbers:
    return np.asarray(picture.convert("F").resize((_SIDE, _SIDE), Image.Resampling.BILINEAR))


def _spectra(pixels: Numbers, margins: tuple[float, ...]) -> Numbers:
    """The cosine transform of each window whose four edges lie at one of `margins`."""
    waves, spans = _waves(margins), len(margins) ** 2
    grid = (waves @ pixels @ waves.T).reshape(spans, _FREQUENCIES, spans, _FREQUENCIES)
    return (grid.swapaxes(1, 2) * _WEIGHTS).reshape(-1, _FREQUENCIES, _FREQUENCIES)


@cache
def _waves(margins: tuple[float, ...]) -> Numbers:
    """A row for each frequency of each span between two margins."""
    centres, waves = (np.arange(_SIDE) + 0.5) / _SIDE, []
    for first, last in product(margins, repeat=2):
        covered = np.clip(np.minimum(centres - first, 1 - last - centres) * _SIDE + 0.5, 0, 1)
        own = np.cos(np.pi * np.outer(range(_FREQUENCIES), (centres - first) / (1 - last - first)))
        own[1:] -= np.average(own[1:], 1, covered)[:, None]  # Brightness then leaves no trace in them.
        waves.append(own * covered)
    return np.concatenate(waves, dtype=np.float32)


def _unit(spectra: NDArray[Any]) -> Numbers:
    rows = spectra.reshape(len(spectra), spectra.shape[1] ** 2).astype(np.float32, copy=False)
    unit: Numbers = rows / (np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None] + 1e-6)
    return unit
