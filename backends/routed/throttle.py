"""Paces the requests to one provider."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache


class Throttle:
    def __init__(self) -> None:
        self._interval = 0.0
        self._slots: threading.Semaphore | nullcontext[None] = nullcontext()
        self._next = 0.0
        self._lock = threading.Lock()

    @contextmanager
    def turn(self) -> Iterator[None]:
        with self._slots:
            if self._interval:
                with self._lock:
                    now = time.monotonic()
                    start = max(now, self._next)
                    self._next = start + self._interval
                time.sleep(start - now)
            yield

    def tighten(self, per_minute: float | None, in_flight: int | None) -> None:
        self._interval = max(self._interval, 60 / per_minute if per_minute else 0.0)
        if in_flight and isinstance(self._slots, nullcontext):
            self._slots = threading.Semaphore(in_flight)


@cache
def throttle_of(provider: str, api_base: str | None, command: object) -> Throttle:
    """The throttle that all roles on one provider share for the length of a command."""
    return Throttle()
