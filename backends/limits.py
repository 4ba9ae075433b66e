"""The largest input that is accepted. Each limit is checked before the input is decoded."""

import math
from pathlib import Path

from backends.errors import UserError

MAX_QUESTION_CHARACTERS = 10_000
MAX_CONTEXT_CHARACTERS = 100_000
MAX_IMAGE_BYTES = 2 * 2**30
MAX_PIXELS = 100_000_000
"""Of one frame. The largest mammograms have about 30 million."""
MAX_VOXELS = 2**32
"""Of a whole file, which may have to be unpacked to reach its last slice."""
MAX_FRAMES = 20_000
"""In one file, and files in one folder or zip."""
MAX_ZIP_BYTES = 8 * 2**30
"""Unpacked."""
MAX_SLIDE_BYTES = 64 * 2**30
MAX_SLIDE_SIDE = 500_000
"""A whole-mount slide at 40x has about 300,000 pixels on its long side."""
MAX_SURVEYED = 5_000
"""Slabs, frames or tiles of one study, each of which costs a call."""
MAX_TABLE_BYTES = 200 * 2**20
MAX_WORKBOOK_BYTES = 100 * 2**20
"""Unpacked. Reading takes about ten times that in memory."""
MAX_ROWS = 1_000_000


def check_file(file: Path, kind: str, max_bytes: int) -> None:
    if not file.is_file():
        raise UserError(f"The {kind} {file} {'is not a file' if file.exists() else 'does not exist'}. Check the path.")
    check_size(file.stat().st_size, f"The {kind} {file}", max_bytes)


def check_size(size: int, subject: str, max_bytes: int) -> None:
    if size > max_bytes:
        raise UserError(
            f"{subject} holds {size / 2**20:,.0f} MB, over the limit of {max_bytes / 2**20:,.0f} MB. Split it."
        )


def check_pixels(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width:,} x {height:,} pixels is over the limit of {MAX_PIXELS:,}. Crop it or scale it down")


def check_voxels(width: int, height: int, *further: int) -> None:
    check_pixels(width, height)
    if width * height * math.prod(further) > MAX_VOXELS:
        raise ValueError(f"it is over the limit of {MAX_VOXELS:,} voxels. Crop it or scale it down")


def check_question(question: str, context: str = "") -> None:
    if not question.strip():
        raise UserError("The question is empty.")
    for name, text, limit in (
        ("question", question, MAX_QUESTION_CHARACTERS),
        ("context", context, MAX_CONTEXT_CHARACTERS),
    ):
        if len(text) > limit:
            raise UserError(f"The {name} has {len(text):,} characters, over the limit of {limit:,}. Shorten it.")
