"""The images of a page, each once and drawn as the model saw it."""

import base64
import io
import json
import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from PIL import Image

from backends.errors import UserError
from backends.imaging.images import View, load_scan, source_digest
from backends.imaging.studies import redraw
from eval.page.assembly import Block

logger = logging.getLogger(__name__)

Details = Mapping[str, Any] | None
"""What a run recorded of an image."""

_WHAT_WAS_SHOWN = ("file_sha256", "slices", "slabs", "tiles")


def image_source(text: str) -> bool | Path:
    """The value of `images=`."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if not text or not Path(text).expanduser().is_dir():
        raise UserError(f"images must be true or false, or the folder that holds the images. {text!r} is no folder.")
    return Path(text).expanduser()


def picture_url(image: Image.Image, side: int = 2048) -> str:
    """A JPEG without the file's metadata."""
    image.thumbnail((side, side))
    image.info.clear()
    image.save(encoded := io.BytesIO(), "JPEG", quality=90)
    return f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"


class Gallery:
    def __init__(self, source: bool | Path, side: int, inline: bool = False) -> None:
        """`source` is False for no images, or a folder in which to look for those that have moved.

        With `inline`, a picture goes by its data and not by its number.
        """
        self._source, self._side, self._inline = source, side, inline
        self._images: dict[str, int] = {}
        self._drawn: dict[str, list[int | str]] = {}
        self._found: set[str] = set()
        self._lost: dict[str, str] = {}

    def add(
        self, path: str, name: str, details: Details, view: Mapping[str, Any], mask: str | None = None
    ) -> list[int | str]:
        """The pictures that an answer rested on. None if the image is gone, or has changed."""
        key = json.dumps([path, name, mask, view, [(details or {}).get(own) for own in _WHAT_WAS_SHOWN]])
        if key not in self._drawn and self._source:
            self._drawn[key] = self._draw(path, name, details, View(**{"survey": False, **view}), mask)
        return self._drawn.get(key, [])

    def blocks(self) -> Iterator[Block]:
        return ((f"image-{number}", data) for data, number in self._images.items())

    def warn(self) -> None:
        if self._lost:
            path, cause = next(iter(self._lost.items()))
            logger.warning(
                "%d of %d images are not in the page. %s %s. If they have moved, name their folder: images=FOLDER",
                len(self._lost),
                len(self._found | self._lost.keys()),
                path,
                cause,
            )

    def _draw(self, path: str, name: str, details: Details, view: View, mask: str | None) -> list[int | str]:
        cause = "is gone" if self._source is True else f"is gone, and is not in {self._source}"
        for file in self._candidates(path, name, checked=bool(details)):
            try:
                if not details or _is_as_recorded(file, details, view):
                    smaller = replace(view, max_side=min(view.max_side, self._side))
                    images = redraw(file, smaller, details, mask and self._moved(mask))
                    self._found.add(path or name)
                    return [self._stored(image) for image in images]
                cause = "has changed since the run" if file == Path(path) else f"is gone, and {file} is another image"
            except (UserError, OSError):
                cause = "cannot be read"
        if path or (name and self._source is not True):  # A file of predictions need have no images.
            self._lost[path or name] = cause
        return []

    def _candidates(self, path: str, name: str, *, checked: bool) -> Iterator[Path]:
        if path and Path(path).exists():
            yield Path(path)
        if not isinstance(self._source, Path) or not (path or name):
            return
        parts = PurePosixPath((path or name).replace("\\", "/")).parts
        tails = [self._source.joinpath(*parts[start:]) for start in range(parts[0] == "/", len(parts))]
        if checked:
            yield from filter(Path.exists, tails)
            yield from self._by_name.get(parts[-1], ())
        else:
            # With nothing to check it against, a bare name could be another folder's image of that name.
            yield from filter(Path.exists, tails[:-1] if path else tails)

    def _moved(self, mask: str) -> str:
        return str(next(self._candidates(mask, "", checked=False), mask))

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        files: dict[str, list[Path]] = {}
        for file in sorted(Path(str(self._source)).rglob("*")):
            files.setdefault(file.name, []).append(file)
        return files

    def _stored(self, image: Image.Image) -> int | str:
        url = picture_url(image, self._side)
        return url if self._inline else self._images.setdefault(url.partition(",")[2], len(self._images))


def _is_as_recorded(file: Path, details: Mapping[str, Any], view: View) -> bool:
    """A file that was saved again, as when it is anonymised, may still hold the same pixels."""
    if details.get("file_sha256") in (None, source_digest(str(file))):
        return True
    return bool(load_scan(file, view).details["sha256"] == details.get("sha256"))
