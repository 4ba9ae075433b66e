"""Bounds the memory of the images under way in bytes, however many questions are."""

import ctypes
import gc
import platform
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from backends.imaging.images import Scan, ScanSource

BUDGET_BYTES = 32 * 2**20
"""Of encoded images. A call makes several copies of each. 64 ordinary scans of 512 x 512 take half of this."""
_LARGE = 2**20
_Key = tuple[str, str | None]
"""An image's path and its mask's."""


class MemoryBudget:
    """A question waits for its first image while the budget is spent. It never waits for a further one."""

    def __init__(self, load: ScanSource, limit: int = BUDGET_BYTES) -> None:
        self._load, self._limit = load, limit
        self._held: dict[_Key, Scan] = {}
        self._users: Counter[_Key] = Counter()
        self._loading = 0
        self._uncollected = 0
        self._changed = threading.Condition()

    @contextmanager
    def scans(self) -> Iterator[ScanSource]:
        """The loader of one question. What it gives counts until the block ends."""
        mine: list[_Key] = []

        def scan(path: str, mask: str | None = None) -> Scan:
            key = path, mask
            with self._changed:
                self._changed.wait_for(lambda: mine or key in self._users or self._has_space())
                new = key not in self._users
                mine.append(key)
                self._users[key] += 1
                self._loading += new
                found = self._held.get(key)
            try:
                found = found or self._load(*key)
                return found
            finally:
                with self._changed:
                    self._loading -= new
                    if found:
                        self._held[key] = found
                    self._changed.notify_all()

        try:
            yield scan
        finally:
            with self._changed:
                before = self._bytes()
                self._users -= Counter(mine)
                self._held = {key: own for key, own in self._held.items() if key in self._users}
                self._give_back(before - self._bytes())
                self._changed.notify_all()

    def _give_back(self, freed: int) -> None:
        if freed < _LARGE:
            return
        self._uncollected += freed
        if self._uncollected > self._limit:
            self._uncollected = 0
            gc.collect()  # Sent requests lie in cycles, and the collector counts objects, not bytes.
        if platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).malloc_trim(0)  # Otherwise each thread keeps what it once needed.

    def _has_space(self) -> bool:
        # An image's size is known only once it is loaded, so two at most may overshoot.
        return self._loading < 2 and self._bytes() < self._limit

    def _bytes(self) -> int:
        return sum(scan.nbytes for scan in self._held.values())
