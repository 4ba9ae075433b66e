"""The marks in a text that say where its images stand."""

import re
from collections.abc import Mapping

from backends.errors import UserError

_MARK = re.compile(r"<\|? ?(?:image|img)(?:[ _]?(\d{1,3})|_placeholder|_pad)? ?(?:\||/)?>", re.IGNORECASE)


def tidy_marks(text: str, images: int | Mapping[int, int] | None = None) -> str:
    """`text` with each mark spelt `<image N>`, where N is the image's position among those shown.

    `images` is their count, or the position of each by its number in the file, or None where they are not known.
    A bare `<image>` is dropped, unless it stands inside a sentence and there is one for each image.
    """
    marks = list(_MARK.finditer(text)) if "<" in text else []
    if not marks:
        return text
    positions = {number: number for number in range(1, images + 1)} if isinstance(images, int) else images
    bare = [mark.start() for mark in marks if not mark[1]]
    placed = len(bare) == len(marks) == len(positions or ()) and _inside_a_sentence(text, len(marks))
    pieces, end = [], 0
    for position, mark in enumerate(marks, 1):
        pieces.append(text[end : mark.start()])
        end = mark.end()
        if mark[1] and positions is not None and int(mark[1]) not in positions:
            raise UserError(f"{mark[0]} stands in the text, and there is no such image among the {len(positions)}.")
        if mark[1] or placed:
            number = position if placed else int(mark[1]) if positions is None else positions[int(mark[1])]
            pieces.append(f"<image {number}>")
        elif text[mark.start() - 1 : mark.start()].isspace() and text[end : end + 1].isspace():
            end += 1
    return "".join([*pieces, text[end:]]).strip()


def _inside_a_sentence(text: str, count: int) -> bool:
    """Chat formats put the marks before the question, after it, or on lines of their own."""
    if count == 1:
        return bool(re.search(r"\w *<> *\S", _MARK.sub("<>", text)))
    return "<>" in re.sub(r"^(?:\s*<>)+|(?:<>\s*)+$", "", _MARK.sub("<>", text))


def marked(text: str) -> set[int]:
    """The numbers of the images that a text places."""
    return {int(number) for number in _MARK.findall(text) if number}
