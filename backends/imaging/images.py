"""From a file, a folder, a PIL image or an array to the pixels that a model is shown."""

import base64
import hashlib
import io
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

from PIL import Image

from backends.imaging import formats
from backends.imaging.sources import ImageSource as ImageSource
from backends.imaging.sources import open_source, open_stored, reading
from backends.imaging.view import View
from backends.imaging.volumes import Volume

Details = dict[str, Any]
"""What a record stores as `scan`. docs/images.md explains the keys."""
Look = Callable[[Iterable[str]], list[float | None]]
"""For each picture, how likely it bears on the question. None where the model's reply could not be read."""


class Study(Protocol):
    """A volume, film or slide that is too large for one call."""

    nbytes: int

    def survey(self, look: Look, scan: "Scan") -> "Scan":
        """Look through all of it, and narrow `scan` to the pictures that matter."""


@dataclass(frozen=True)
class Scan:
    """An image, ready for a model."""

    url: str = field(repr=False)
    """A PNG of the pixels alone, as a data URL."""
    details: Details
    more_urls: tuple[str, ...] = field(default=(), repr=False)
    """The slices or tiles after the first."""
    caption: str = ""
    """Tells the model which slices or tiles these are."""
    study: Study | None = None
    """All of it, where the pictures are only a sample until it is surveyed."""

    @property
    def urls(self) -> tuple[str, ...]:
        return self.url, *self.more_urls

    @property
    def nbytes(self) -> int:
        return sum(map(len, self.urls)) + (self.study.nbytes if self.study else 0)

    @classmethod
    def of(cls, images: Sequence[Image.Image], details: Details) -> Self:
        digest = hashlib.sha256()
        for image in images:
            digest.update(repr(image.size).encode() + image.tobytes())
        first, *more = map(png_url, images)
        return cls(first, {**details, "size": list(images[0].size), "sha256": digest.hexdigest()}, tuple(more))

    def showing(self, urls: Sequence[str], details: Details, caption: str) -> "Scan":
        """Other pictures of the same image. `sha256` stays, so that it names the image whatever was asked."""
        return Scan(urls[0], self.details | details, tuple(urls[1:]), caption)


class Effort(NamedTuple):
    """What one question on an image takes."""

    calls: tuple[int, int] = (0, 0)
    """The survey's fewest and most."""
    pictures: int = 1
    """The most that the method gets."""


class ScanSource(Protocol):
    def __call__(self, path: str, mask: str | None = None, /) -> Scan: ...


def load_scan(source: ImageSource, view: View | None = None) -> Scan:
    """What `view` names or else a sample: a few slices, or a slide's overview. `studies.load_study` gives the whole."""
    return Scan.of(*render_slices(source, view or View()))


def render_slices(source: ImageSource, view: View) -> tuple[list[Image.Image], Details]:
    """8-bit grey or RGB images, and how they were made. Raises UserError, naming the file and the cause."""
    with open_source(source, view) as opened:
        return opened.sample()


def list_series(path: str | os.PathLike[str]) -> dict[str, str]:
    """From each choice of `image.series` to a line about it, the likeliest first. Empty where there is no choice."""
    if found := sorted(_series_in(path), key=lambda series: (series.frames[0].ancillary, -len(series.frames))):
        return {series.label: str(series) for series in found if len(found) > 1}
    with reading(path), ExitStack() as held:
        stored = open_stored(path, View(series=1), held)
    volumes = stored.details.get("volumes", 0) if isinstance(stored, Volume) else 0
    return {str(number): f"Volume {number}" for number in range(1, volumes + 1)}


def holds_volume(path: str | os.PathLike[str]) -> bool:
    """Whether some of a folder's DICOM images make one stack, film or slide, as two views of a chest do not."""
    return any(series.is_placed or series.frames[0].slide for series in _series_in(path))


def describe(details: Mapping[str, Any]) -> str:
    """What was chosen from a file, for people. Empty for a plain image, which leaves nothing to choose."""
    parts = [details.get("series") and f"series {details['series']}", which(details)]
    if (share := details.get("share")) is not None:
        power = details.get("magnification")
        parts.append(f"{100 * share:.3g}% looked at" + (f", at {power:g}x" if power else ""))
    if "surveyed" in details:
        unread = f", and {details['unread']} replies could not be read" if details["unread"] else ""
        parts.append(f"the survey marked {details['marked']} of {details['surveyed']} pictures{unread}")
    parts += ["mask_sha256" in details and "mask outlined", details.get("window") and f"window: {details['window']}"]
    return ". ".join(filter(None, ["; ".join(filter(None, parts)), *details.get("warnings", ())]))


def which(details: Mapping[str, Any]) -> str:
    """The slices, frames or tiles that are shown."""
    if "tiles" in details:
        return ", ".join(_tile(tile, details["slide"]) for tile in details["tiles"])
    if slices := details.get("slices"):
        unit = "frame" if details.get("film") else f"{details.get('plane') or ''} slice".strip()
        slabs = details.get("slabs") or [(number, number) for number in slices]
        numbers = ", ".join(f"{first}-{last}" if last > first else str(first) for first, last in slabs)
        return f"{unit}{'s' * (len(slices) > 1)} {numbers} of {details['frames']}"
    return f"frame {details['frame']} of {details['frames']}" if details.get("frames", 1) > 1 else ""


def png_url(image: Image.Image) -> str:
    bare = Image.frombytes(image.mode, image.size, image.tobytes())  # No EXIF, profile or text comes along.
    encoded = io.BytesIO()
    bare.save(encoded, "PNG", compress_level=3)
    return "data:image/png;base64," + base64.b64encode(encoded.getvalue()).decode()


def source_digest(path: str) -> str:
    """A hash of the bytes of an image's file, or of a folder's DICOM files whatever they are called."""
    source = formats.located(path)
    with reading(path):
        files = formats.dicom_files(source) if source.is_dir() else [source, *formats.data_files(source)]
        digests = sorted(map(_file_digest, files))
    return digests[0] if files == [source] else hashlib.sha256("".join(digests).encode()).hexdigest()


def _file_digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _tile(tile: Mapping[str, Any], slide: Sequence[int]) -> str:
    left, top, *size = tile["region"]
    if size == list(slide):
        return "the whole slide"
    power = f"{tile['magnification']:g}x" if tile["magnification"] else f"1:{tile['downsample']:.3g}"
    return f"a {power} field at ({left}, {top})"


def _series_in(path: str | os.PathLike[str]) -> list[Any]:
    from backends.imaging.series import find_series

    with reading(path), formats.unpacked(formats.located(path)) as folder:
        return find_series(formats.dicom_files(folder))
