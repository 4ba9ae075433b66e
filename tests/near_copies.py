"""Synthetic scans that look alike, and near copies of them."""

import io

import numpy as np
from PIL import Image


def scan(number):
    rows, columns = np.indices((160, 160)) / 80 - 1
    detail = Image.fromarray(np.random.default_rng(number).integers(0, 90, (14, 14), np.uint8)).resize((160, 160))
    return Image.fromarray(
        (np.clip(8 - 8 * np.hypot(rows, 1.1 * columns), 0, 1) * (detail + np.float32(70))).astype("u1")
    )


def copy_of(image, crop=(0.03, 0.06, 0.05, 0), scale=0.7, quality=60):
    """A JPEG file's content. `crop` is the share that is cut from the left, top, right and bottom."""
    left, top, right, bottom = np.multiply(crop, image.size * 2)
    cut = image.crop((left, top, image.width - right, image.height - bottom))
    cut.resize([round(side * scale) for side in cut.size]).save(file := io.BytesIO(), "JPEG", quality=quality)
    return file.getvalue()
