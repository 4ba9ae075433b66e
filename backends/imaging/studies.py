"""A whole volume, film or slide for a question, and drawing again what an answer rested on."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from PIL import Image

from backends.imaging import formats, masks, selection
from backends.imaging.images import Details, Effort, Scan, png_url, source_digest, which
from backends.imaging.slices import Slab, Slices
from backends.imaging.slides import Slide, Tile
from backends.imaging.sources import ImageSource, open_source, open_stored, reading, shown
from backends.imaging.view import SHOWN, View, evenly
from backends.imaging.windows import Display


def load_study(source: ImageSource, view: View, mask: str | None = None) -> Scan:
    """All of an image, unless `view` or `mask` picks from it. What is too large for one call waits in `Scan.study`."""
    with open_source(source, view) as opened:
        pictures, details = opened.sample()
        scan = Scan.of(pictures, details)
        if mask:
            pictures, details = _marked(opened, mask)
            text = f"{selection.caption(details)} " if which(details) else ""
            details["mask_sha256"] = source_digest(mask)
            return scan.showing(list(map(png_url, pictures)), details, text + masks.CAPTION)
        if isinstance(opened, Slide):
            return replace(scan, study=_tiles(source, opened, pictures[0]))
        if not (slabs := _slabs(opened)):
            return scan
        display = _display(opened)
        urls = ((slab, png_url(opened.picture(values, display))) for slab, values in opened.each(slabs))
        study = selection.Slabs(urls, {"window": display.name})
        return study.showing(slabs, scan, {}) if len(slabs) <= SHOWN else replace(scan, study=study)


def effort(path: str, view: View, mask: str | None = None) -> Effort:
    """From the headers, and a slide's overview."""
    with reading(path):
        if (file := formats.located(path)).is_file() and formats.is_still(formats.read_head(file)):
            return Effort()
    with open_source(path, view) as opened:
        if isinstance(opened, Slide):
            tiles = None if mask else _tiles(path, opened, opened.picture(opened.overview()))
            return Effort(tiles.calls(), SHOWN) if tiles else Effort()
        count = len(_slabs(opened))
        calls = count if count > SHOWN and not mask else 0
        return Effort((calls, calls), min(count, SHOWN) or len(view.chosen(opened.count)))


def redraw(
    source: ImageSource, view: View, details: Mapping[str, Any] | None, mask: str | None = None
) -> list[Image.Image]:
    """The pictures that the method got, from a record's `scan`. A smaller `view.max_side` makes them smaller."""
    details = details or {}
    with open_source(source, view) as opened:
        if mask:
            return _marked(opened, mask)[0]
        if isinstance(opened, Slide) and "tiles" in details:
            tiles = [Tile._make([*tile["region"], tile["downsample"]]) for tile in details["tiles"]]
            return [opened.picture(max(tile, tile.fitted(view.max_side))) for tile in tiles]
        if isinstance(opened, Slices) and "slabs" in details:
            display, slabs = _display(opened), [(first, last) for first, last in details["slabs"]]
            return [opened.picture(values, display) for values in opened.values(slabs)]
        return opened.sample()[0]


def locate(details: Mapping[str, Any]) -> list[list[float]]:
    """Left, top, width and height of each part that is shown, as fractions of the slide or of a bar of all slices."""
    if "tiles" in details:
        sides = details["slide"] * 2
        boxes = [[own / side for own, side in zip(tile["region"], sides, strict=True)] for tile in details["tiles"]]
        return [box for box in boxes if box[2:] != [1, 1]]
    count = details.get("frames", 1)
    slabs = details.get("slabs") or [(own, own) for own in details.get("slices") or [details.get("frame", 1)]]
    return [[(first - 1) / count, 0, (last - first + 1) / count, 1] for first, last in slabs if count > 1]


class Viewer:
    """Holds a study open for scrolling. A flat image has one picture, and so has a slide: all of it."""

    def __init__(self, source: ImageSource, view: View) -> None:
        view = replace(view, frame=None, slices=None, survey=True, region=None, magnification=None)
        self._source, self._lock = source, threading.Lock()
        with reading(source), ExitStack() as held:
            self._opened = opened = shown(open_stored(source, view, held), view)
            self.count = opened.count if isinstance(opened, Slices) else 1
            self._display = _display(opened) if isinstance(opened, Slices) else None
            self.details = opened.sample()[1] | ({"window": self._display.name} if self._display else {})
            self._held = held.pop_all()

    def picture(self, number: int) -> Image.Image:
        with self._lock, reading(self._source):
            if isinstance(self._opened, Slide) or not self._display:
                return self._opened.sample()[0][0]
            number = min(max(1, number), self.count)
            return self._opened.picture(self._opened.values([(number, number)])[0], self._display)

    def close(self) -> None:
        with self._lock:
            self._held.close()


def _slabs(slices: Slices) -> list[Slab]:
    """Empty where there is only one slice, or the view picks some."""
    if slices.count == 1 or slices.view.frame or slices.view.slices or not slices.view.survey:
        return []
    selection.check_count(len(slabs := slices.slabs()), "Choose some with image.slices")
    return slabs


def _tiles(source: ImageSource, slide: Slide, overview: Image.Image) -> selection.Tiles | None:
    view = slide.view
    if slide.overview() == slide.area() or not view.survey or (view.region and not view.magnification):
        return None
    return selection.Tiles(source, view, selection.tissue_tiles(slide, overview))


def _display(slices: Slices) -> Display:
    """One for the whole volume: a lesion may be brighter than anything in a sample."""
    sample = slices.values([(number, number) for number in View().chosen(slices.count)])
    return slices.display(sample, map(slices.volume.read, range(slices.volume.shape[0])))


def _marked(opened: Slices | Slide, mask: str) -> tuple[list[Image.Image], Details]:
    if isinstance(opened, Slide):
        tile, marked = masks.on_slide(mask, opened)
        return [masks.outlined(opened.picture(tile), marked)], opened.details([tile], tile)
    marks, view = Slices(masks.on_volume(mask, opened.stored), opened.view), opened.view
    areas = {slab[0]: (own >= 0.5).sum() for slab, own in marks.each([(at, at) for at in range(1, marks.count + 1)])}
    if view.frame or isinstance(view.slices, Sequence):
        numbers = view.chosen(opened.count)
        if not any(areas[number] for number in numbers):
            raise ValueError("its mask marks nothing in the chosen slices. Leave the choice to the mask")
    else:
        inside, most = sorted(number for number, area in areas.items() if area), view.slices or SHOWN
        order = [max(inside, key=areas.__getitem__), *evenly(inside, most - 1), *inside, inside[0] - 1, inside[-1] + 1]
        numbers = sorted([number for number in dict.fromkeys(order) if number in areas][:most])
    pictures, details = opened.draw(numbers)
    return list(map(masks.outlined, pictures, marks.values([(number, number) for number in numbers]))), details
