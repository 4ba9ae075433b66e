"""What the readers of the multiple-choice benchmarks share."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from eval.loaders.archives import Archive, check_inside
from eval.loaders.cells import text_of
from eval.loaders.options import Options
from eval.loaders.reading import Reading
from eval.records import Question


class NotThere(Exception):
    """The download lacks the file that is named."""


class Collector:
    """Keeps the sound questions, and counts the others."""

    def __init__(self, folder: Path, archive: Archive | None = None) -> None:
        self._archive = archive
        self._folder = os.path.join(archive.folder if archive else folder.absolute(), "")
        self._questions: list[Question] = []
        self._unsound: list[str] = []

    def add(
        self, id_: str, images: Sequence[str], text: str, options: Options, right: str | None, extra: dict[str, str]
    ) -> None:
        """`right` is the right option's letter."""
        if not (images and all(images) and text and len(options) > 1 and right in options):
            self._unsound.append(id_)
            return
        paths = [self._folder + check_inside(image) for image in images]
        self._questions.append(
            Question(
                id_,
                images[0],
                paths[0],
                text,
                options[str(right)],
                closed=True,
                extra=extra,
                options=options,
                more_images=tuple(images[1:]),
                more_paths=tuple(paths[1:]),
            )
        )

    def reading(self) -> Reading:
        return Reading(
            self._questions, left_out_notes(self._unsound), unpack=self._archive.unpack if self._archive else None
        )


def left_out_notes(ids: Sequence[str]) -> list[str]:
    note = (
        f"{len(ids)} of the benchmark's questions were left out, such as {', '.join(ids[:3])}: each lacks its text, "
        "an image, or an answer that is one of its options."
    )
    return [note] if ids else []


def extra_of(row: Mapping[str, Any], **keys: str) -> dict[str, str]:
    return {name: text for name, key in keys.items() if (text := text_of(row.get(key)))}
