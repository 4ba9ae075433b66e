"""A question's images in a prompt: in order, at their marks, or joined for a model that takes only one."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import dspy
from dspy.lm15 import ImagePart, TextPart
from PIL import Image, ImageDraw, ImageFont, ImageOps

from backends.imaging.images import png_url

MARK = re.compile(r"<image[ _]?(\d{1,3})>", re.IGNORECASE)
_LONGEST_SIDE = 2048

Groups = Sequence[Sequence[str]]
"""The data URLs of each image. A volume has several."""


class Images(dspy.Image):
    """A question's images or slices, however many. They go wherever one image does, so a method needs one path."""

    groups: tuple[tuple[str, ...], ...]
    caption: str = ""
    """Tells the model which slices or tiles these are."""

    def format(self) -> list[ImagePart]:
        return [_part(url) for group in self.groups for url in group]

    def each(self) -> list[dspy.Image]:
        return [as_image([[url]]) for group in self.groups for url in group]

    def to_pil(self) -> Image.Image:
        """All of them on one sheet."""
        return _sheet(self.groups) if sum(map(len, self.groups)) > 1 else super().to_pil()


def as_image(groups: Groups, caption: str = "") -> dspy.Image:
    return Images(groups[0][0], groups=tuple(map(tuple, groups)), caption=caption)


def captions_in(value: Any) -> list[str]:
    if isinstance(value, (list, tuple)):
        return [caption for item in value for caption in captions_in(item)]
    return [value.caption] if isinstance(value, Images) and value.caption else []


def groups_in(value: Any) -> list[tuple[str, ...]]:
    """The images that an input holds. Empty for any other value."""
    if isinstance(value, Images):
        return list(value.groups)
    if isinstance(value, dspy.Image):
        return [(value.url,)]
    if isinstance(value, Image.Image):
        return [(png_url(value if value.mode == "L" else value.convert("RGB")),)]
    if isinstance(value, (list, tuple)):
        return [group for item in value for group in groups_in(item)]
    return []


def arranged(text: str, groups: Groups, marks_from: int = 0) -> list[ImagePart | TextPart]:
    """Each image at its first mark, if possible after `marks_from`. One with no mark follows the image before it."""
    first: dict[int, re.Match[str]] = {}
    for mark in (*MARK.finditer(text, marks_from), *MARK.finditer(text)):
        if 1 <= int(mark[1]) <= len(groups):
            first.setdefault(int(mark[1]), mark)
    at: dict[tuple[int, int], list[str]] = {}
    span = 0, 0
    for number, group in enumerate(groups, 1):
        if number in first:
            span = first[number].span()
        elif first and number == max(first) + 1:  # The last ones wait for the end of the line.
            end = f"{text}\n".index("\n", max(mark.end() for mark in first.values()))
            span = end, end
        at.setdefault(span, []).extend(group)
    parts: list[ImagePart | TextPart] = []
    position = 0
    for (start, end), urls in sorted(at.items()):
        parts += [*_text(text[position:start]), *map(_part, urls)]
        position = end
    return [*parts, *_text(text[position:])] or [TextPart("")]


def named(text: str) -> str:
    """With the marks in words that no model takes for its own placeholder."""
    return MARK.sub(r"[image \1]", text)


@lru_cache(maxsize=8)
def joined(groups: tuple[tuple[str, ...], ...]) -> str:
    return png_url(_sheet(groups))


def _sheet(groups: Groups) -> Image.Image:
    """A grid in reading order. Each image's number stands in a strip above it, so that no pixel is covered."""
    numbers = [
        f"{number}.{place}" if len(group) > 1 and len(groups) > 1 else str(number if len(groups) > 1 else place)
        for number, group in enumerate(groups, 1)
        for place in range(1, len(group) + 1)
    ]
    images = [dspy.Image(url).to_pil().convert("RGB") for group in groups for url in group]
    columns = math.ceil(math.sqrt(len(images)))
    width, height = (max(image.size[axis] for image in images) for axis in (0, 1))
    scale = min(1.0, _LONGEST_SIDE / columns / max(width, height))
    width, height = max(1, int(width * scale)), max(1, int(height * scale))
    strip = max(12, height // 12)
    sheet = Image.new("RGB", (columns * width, math.ceil(len(images) / columns) * (height + strip)))
    for index, (number, image) in enumerate(zip(numbers, images, strict=True)):
        left, top = index % columns * width, index // columns * (height + strip)
        ImageDraw.Draw(sheet).text((left + 2, top), number, "white", ImageFont.load_default(strip - 2))
        sheet.paste(ImageOps.pad(image, (width, height)), (left, top + strip))
    return sheet


def _part(url: str) -> ImagePart:
    if not url.startswith("data:"):
        return dspy.Image(url).format()[0]
    # DSPy's own `format` keeps two copies of each of its last 32 images.
    head, _, data = url.partition(";base64,")
    return ImagePart(data=data, media_type=head.removeprefix("data:"))


def _text(text: str) -> list[TextPart]:
    return [TextPart(named(text))] if text.strip() else []  # Some providers refuse a blank part.
