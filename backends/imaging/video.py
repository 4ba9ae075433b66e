"""The frames of an MPEG-2, H.264 or HEVC stream, from a DICOM video or a file of its own."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, BinaryIO

import numpy as np

from backends.imaging.windows import Pixels
from backends.limits import check_pixels

_CONTAINERS = "mov,avi,mpegts,mpeg,mpegvideo,h264,hevc"
"""FFmpeg would also follow playlists, which name other files and addresses."""


class Video:
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._frames: Iterator[Any] | None = None
        self._next = 0

    def count(self) -> int:
        with self._open() as container:
            return sum(1 for packet in container.demux(video=0) if packet.size and not packet.is_discard)

    def frame(self, index: int) -> Pixels:
        """Quick for frames in rising order."""
        if self._frames is None or index < self._next:
            self._frames, self._next = self._open().decode(video=0), 0
        frame = next(islice(self._frames, index - self._next, None), None)
        self._next = index + 1
        if frame is None:
            raise ValueError(f"its video ends before frame {index + 1}")
        return np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))

    def _open(self) -> Any:
        try:
            import av
        except ImportError:
            raise ValueError('it is a video, which needs PyAV: pip install ".[video]"') from None
        self._stream.seek(0)
        container = av.open(self._stream, "r", container_options={"format_whitelist": _CONTAINERS})
        if not container.streams.video:
            raise ValueError("it holds no video")
        check_pixels(container.streams.video[0].width, container.streams.video[0].height)
        return container
