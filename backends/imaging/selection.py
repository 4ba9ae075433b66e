"""How a survey goes through a volume or a slide, and which of its pictures a method then gets."""

import math
import tempfile
import threading
import weakref
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import groupby
from statistics import fmean
from typing import Any

import numpy as np
from PIL import Image

from backends.imaging.images import Details, Look, Scan, png_url, which
from backends.imaging.slices import Slab
from backends.imaging.slides import Slide, Tile
from backends.imaging.sources import ImageSource, open_stored, reading
from backends.imaging.view import DEFAULT_SLICES, SHOWN, View, evenly
from backends.limits import MAX_SURVEYED

TILE_SIDE = 768
_SCREENED = 100
"""The most tiles in the first pass over a slide, which sets its power."""
_SCREENING_POWER = 10
_FOLLOWED = 3
"""The tiles that are looked at more closely, at each power."""
_IN_MEMORY = 2**23


class Slabs:
    """A volume or film, drawn once for all its questions. A long one waits in a temporary file with no name."""

    def __init__(self, urls: Iterable[tuple[Slab, str]], details: Details) -> None:
        self._file, self._lock = tempfile.SpooledTemporaryFile(_IN_MEMORY), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._places = {slab: (self._file.tell(), self._file.write(url.encode())) for slab, url in urls}
        self._details, self.slabs, self.nbytes = details, sorted(self._places), min(self._file.tell(), _IN_MEMORY)

    def __reduce__(self) -> tuple[Any, ...]:
        return Slabs, ([(slab, self._url(slab)) for slab in self.slabs], self._details)

    def survey(self, look: Look, scan: Scan) -> Scan:
        scores = look(map(self._url, self.slabs))
        shown = best_slices(scores)
        seen = [slab for at, slab in enumerate(self.slabs) if scores[at] is not None or at in shown]
        share = round(len(_numbers(seen)) / self.slabs[-1][1], 4)
        return self.showing([self.slabs[at] for at in shown], scan, _counts(scores) | {"share": share})

    def showing(self, slabs: Sequence[Slab], scan: Scan, counts: Details) -> Scan:
        details = {"frame": slabs[0][0], "slices": _numbers(slabs), "slabs": list(map(list, slabs)), "share": 1.0}
        details |= self._details | counts
        return scan.showing(list(map(self._url, slabs)), details, caption(scan.details | details))

    def _url(self, slab: Slab) -> str:
        start, length = self._places[slab]
        with self._lock:
            self._file.seek(start)
            return self._file.read(length).decode()


@dataclass
class Tiles:
    """A slide: all of its tissue at low power, and then ever closer where the model marks a tile."""

    source: ImageSource
    view: View
    tissue: list[Tile]
    nbytes: int = 2**24
    """Of the tiles under way."""

    def survey(self, look: Look, scan: Scan) -> Scan:
        with ExitStack() as held:
            with reading(self.source):
                slide: Any = open_stored(self.source, self.view, held)

            def url(tile: Tile) -> str:
                with reading(self.source):
                    return png_url(slide.picture(tile))

            tiles, marked, scores = self.tissue, [], []
            while tiles:
                scores += (own := look(map(url, tiles)))
                marked.append([tiles[at] for at in _ranked(own)])
                closer = [] if self.view.magnification else marked[-1][:_FOLLOWED]
                tiles = [part for tile in closer if tile.downsample > 1 for part in _quarters(tile, self.view)]
            # The closest looks, then the fields that they came from, and then whatever else was marked.
            found = [own for own in marked if own]
            if found:
                order = [*found[-1][:_FOLLOWED], *found[0], *found[-1]]
            else:
                order = [self.tissue[at] for at in _unmarked(scores, _FOLLOWED)]
            shown = sorted(list(dict.fromkeys(order))[: SHOWN - 1], key=lambda tile: -tile.downsample)
            seen = slide.area()._replace(downsample=self.tissue[0].downsample)
            details = slide.details([slide.overview(), *shown], seen) | _counts(scores)
            read = [score is not None or tile in shown for tile, score in zip(self.tissue, scores, strict=False)]
            details["share"] *= fmean(read)
            return scan.showing([scan.url, *map(url, shown)], details, caption(details))

    def calls(self) -> tuple[int, int]:
        closer = 0 if self.view.magnification else math.ceil(math.log2(self.tissue[0].downsample))
        return len(self.tissue), len(self.tissue) + closer * 4 * _FOLLOWED


def tissue_tiles(slide: Slide, overview: Image.Image) -> list[Tile]:
    """At the view's magnification, or else at the highest of 10x, 5x and so on that needs no more than 100."""
    area, pixels, side = slide.area(), np.asarray(overview), _side(slide.view)
    stained = (np.ptp(pixels, axis=2) > 15) | (pixels.min(axis=2) < 200)
    stained |= not stained.any()
    scale = overview.width / area.width

    def has_tissue(tile: Tile) -> bool:
        left, top = (tile.left - area.left) * scale, (tile.top - area.top) * scale
        right, bottom = math.ceil(left + tile.width * scale), math.ceil(top + tile.height * scale)
        return bool(stained[int(top) : bottom, int(left) : right].any())

    def count(downsample: float) -> float:
        """At the least."""
        return float(stained.sum() / (scale * side * downsample) ** 2)

    if slide.view.magnification:
        check_count(math.ceil(count(area.downsample)), "Lower image.magnification, or choose an image.region")
        return list(filter(has_tissue, area.split(side, area.downsample)))
    downsample = 2.0 ** max(0, round(math.log2((slide.power or _SCREENING_POWER) / _SCREENING_POWER)))
    while (
        count(downsample) > _SCREENED or len(tiles := [*filter(has_tissue, area.split(side, downsample))]) > _SCREENED
    ):
        downsample *= 2
    return tiles


def best_slices(scores: Sequence[float | None]) -> list[int]:
    """The best of each run of marked slabs, with its neighbours, and then further ones while there is room."""
    ranked = _ranked(scores)
    if not ranked:
        return sorted(_unmarked(scores, DEFAULT_SLICES))
    rank = {at: place for place, at in enumerate(ranked)}
    runs = [list(run) for marked, run in groupby(range(len(scores)), rank.__contains__) if marked]
    peaks = [max(run, key=lambda at: (scores[at] or 0, -abs(2 * at - run[0] - run[-1]))) for run in runs]
    peaks.sort(key=rank.__getitem__)

    def around(places: Sequence[int]) -> list[int]:
        return [at + step for at in places for step in (0, -1, 1) if 0 <= at + step < len(scores)]

    order = [*around(peaks[:1]), *peaks, *around(peaks), *ranked, *around(ranked)]
    return sorted(list(dict.fromkeys(order))[:SHOWN])


def caption(details: Mapping[str, Any]) -> str:
    return " ".join([f"Shown, in this order: {which(details)}.", *details.get("warnings", ())])


def check_count(count: int, remedy: str) -> None:
    if count > MAX_SURVEYED:
        raise ValueError(f"it makes {count:,} pictures or more, over the limit of {MAX_SURVEYED:,}. {remedy}")


def _ranked(scores: Sequence[float | None]) -> list[int]:
    """The marked pictures, likeliest first, and equal ones far apart. An unread reply may have been a yes."""
    marked = [at for at, score in enumerate(scores) if score is None or score >= 0.5]
    spread = {at: f"{place:016b}"[::-1] for place, at in enumerate(marked, 1)}
    return sorted(marked, key=lambda at: (-(scores[at] or 0), spread[at]))


def _unmarked(scores: Sequence[float | None], parts: int) -> list[int]:
    """Where nothing is marked: an even sample, and the picture that came nearest to a yes, if the scores differ."""
    nearest = [max(range(len(scores)), key=lambda at: scores[at] or 0)] * (len(set(scores)) > 1)
    return list(dict.fromkeys([*nearest, *evenly(range(len(scores)), parts)]))


def _numbers(slabs: Sequence[Slab]) -> list[int]:
    return [number for first, last in slabs for number in range(first, last + 1)]


def _counts(scores: Sequence[float | None]) -> Details:
    marked = sum(score is not None and score >= 0.5 for score in scores)
    return {"surveyed": len(scores), "marked": marked, "unread": scores.count(None)}


def _quarters(tile: Tile, view: View) -> list[Tile]:
    return tile.split(_side(view), tile.downsample / 2)


def _side(view: View) -> int:
    return min(TILE_SIDE, view.max_side)
