"""A mask: which voxels of a volume it marks, and its outline on a picture."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import product

import numpy as np
from PIL import Image, ImageChops, ImageFilter

from backends.imaging import dicom, formats, series
from backends.imaging.slides import Slide, Tile, is_scaled
from backends.imaging.sources import open_stored, reading
from backends.imaging.view import View
from backends.imaging.volumes import Volume
from backends.imaging.windows import Pixels

CAPTION = "The marked region is outlined in red."
_SMALLEST_FIELD = 512


def on_volume(path: str, volume: Volume) -> Volume:
    """The mask on the volume's own grid: by position where both have one, and otherwise voxel for voxel."""
    packed: dict[int, Pixels] = {}
    with _opened(path) as (mask, marks):
        by_position = mask.oriented and volume.oriented and volume.kind != "film"
        if not by_position and mask.shape != volume.shape:
            sizes = [" x ".join(map(str, own.shape[::-1])) for own in (mask, volume)]
            raise ValueError("it is {} in size, and its image {}. Save it at the image's size".format(*sizes))
        same_order = mask.in_millimetres and volume.origins is None  # Two NIfTI files, say.
        if not (by_position or same_order) and volume.oriented and volume.kind == "volume" and volume.shape[0] > 1:
            raise ValueError("it does not say where its slices lie in the patient. Save it as NIfTI or DICOM SEG")
        for index in range(mask.shape[0]):
            if (marked := marks(index)).any():
                for at, own in _resampled(marked, index, mask, volume) if by_position else [(index, marked)]:
                    packed[at] = packed.get(at, np.uint8(0)) | np.packbits(own)
        if not packed:
            raise ValueError("it marks nothing" + " that lies within its image" * by_position)
    _, rows, columns = volume.shape

    def read(index: int) -> Pixels:
        if index not in packed:
            return np.zeros((rows, columns), np.uint8)
        return np.unpackbits(packed[index], count=rows * columns).reshape(rows, columns)

    return replace(volume, read=read)


def on_slide(path: str, slide: Slide) -> tuple[Tile, Pixels]:
    """The field around what is marked, and the mask there. The mask is a picture of the whole slide, at any scale."""
    with _opened(path) as (mask, marks):
        (width, height), (count, rows, columns) = slide.levels[0], mask.shape
        scale = width / columns
        if count > 1 or not is_scaled((width, height), (columns, rows)):
            raise ValueError(f"it must be one picture of the shape of its slide, {width:,} x {height:,}, at any scale")
        if not (box := Image.fromarray(marked := marks(0)).getbbox()):
            raise ValueError("it marks nothing")
    margin = int(max((box[2] - box[0]) / 4, (box[3] - box[1]) / 4, _SMALLEST_FIELD / 2 / scale, 1))
    left, top = max(0, box[0] - margin), max(0, box[1] - margin)
    marked = marked[top : box[3] + margin, left : box[2] + margin]
    corner, size = (round(left * scale), round(top * scale)), (round(own * scale) for own in marked.shape[::-1])
    return Tile(*corner, next(size), next(size), 1).fitted(slide.view.max_side), marked


def outlined(picture: Image.Image, marked: Pixels) -> Image.Image:
    """The line runs just outside the region, so that it hides none of it."""
    shares = Image.fromarray(np.float32(marked >= 0.5)).resize(picture.size, Image.Resampling.BOX)
    inside = Image.fromarray(np.uint8(np.asarray(shares) > 0) * np.uint8(255))
    grown = inside
    for _ in range(max(1, round(max(picture.size) / 300))):
        grown = grown.filter(ImageFilter.MaxFilter(3))
    picture = picture.convert("RGB")
    picture.paste("red", mask=ImageChops.subtract(grown, inside))
    return picture


@contextmanager
def _opened(path: str) -> Iterator[tuple[Volume, Callable[[int], Pixels]]]:
    """The mask, and what it marks in a slice."""
    with reading(path, "mask"), ExitStack() as held:
        file = formats.located(path)
        head = formats.read_head(file) if file.is_file() else b""
        mask = series.open_segmentation(dicom.DicomFile(file)) if formats.is_dicom(head) else None
        stored = mask or open_stored(file, View(), held)
        if isinstance(stored, Slide):
            raise ValueError("it is a pyramid. Save one of its levels as a PNG")

        def marks(index: int) -> Pixels:
            values = stored.read(index).astype(np.float32)
            if stored.is_picture:  # Its background may be white.
                values = np.abs(values - np.median(values[[0, 0, -1, -1, 0], [0, -1, 0, -1, values.shape[1] // 2]], 0))
            values = values.max(axis=2) if values.ndim == 3 else values
            is_jpeg = head.startswith(b"\xff\xd8")  # Its edges ring.
            return values >= max(0.5, values.max() / 2 * is_jpeg)

        yield stored, marks


def _resampled(marked: Pixels, index: int, mask: Volume, volume: Volume) -> Iterator[tuple[int, Pixels]]:
    """One slice of the mask, in each slice of the volume that it reaches."""
    from scipy.ndimage import affine_transform

    ends = [np.flatnonzero(marked.any(axis=other))[[0, -1]] + [-0.5, 0.5] for other in (1, 0)]
    steps, origin, corners = mask.affine[:3, :3], mask.corners()[index], volume.corners()
    box = origin + np.array(list(product((-0.5, 0.5), *ends))) @ steps.T
    reach = np.linalg.solve(volume.axes(), (box - corners[0]).T).T
    low, high, offsets = reach.min(axis=0), reach.max(axis=0), volume.offsets()
    within = np.flatnonzero((offsets[:, 0] >= low[0]) & (offsets[:, 0] < high[0]))
    # A mask that is thinner than the slices can fall between two of them.
    distances = np.abs(offsets[:, 0] - (low[0] + high[0]) / 2)
    between = not within.size and distances.min() <= np.linalg.norm(volume.affine[:3, 0]) / 2
    for at in [distances.argmin()] if between else within:
        start = np.clip(np.floor(low[1:] - offsets[at, 1:]), 0, volume.shape[1:]).astype(int)
        stop = np.clip(np.ceil(high[1:] - offsets[at, 1:]) + 1, 0, volume.shape[1:]).astype(int)
        first = corners[at] + volume.affine[:3, 1:3] @ start
        first = first + volume.axes()[:, 0] * ((low[0] + high[0]) / 2 - offsets[at, 0]) * between
        matrix, offset = np.linalg.solve(steps, volume.axes()), np.linalg.solve(steps, first - origin)
        own = np.zeros(volume.shape[1:], bool)
        own[start[0] : stop[0], start[1] : stop[1]] = affine_transform(
            marked[None], matrix, offset, (1, *(stop - start)), order=0, mode="grid-constant"
        )[0]
        if own.any():
            yield int(at), own
