"""Paces the requests to one provider."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache


class Throttle:
    def __init__(self) -> None:
        self._interval = 0.0
        self._most_in_flight = math.inf
        self._in_flight = 0
        self._next = 0.0
        self._changed = threading.Condition()

    @contextmanager
    def turn(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: self._in_flight < self._most_in_flight)
            self._in_flight += 1
            now = time.monotonic()
            start = max(now, self._next)
            self._next = start + self._interval
        try:
            time.sleep(start - now)
            yield
        finally:
            with self._changed:
                self._in_flight -= 1
                self._changed.notify()

    def tighten(self, per_minute: float | None, in_flight: int | None) -> None:
        """The strictest limit that any engine asks for holds for all."""
        with self._changed:
            self._interval = max(self._interval, 60 / per_minute if per_minute else 0.0)
            self._most_in_flight = min(self._most_in_flight, in_flight or math.inf)


@cache
def throttle_of(provider: str, api_base: str | None, command: object) -> Throttle:
    """The throttle that all roles on one provider share for the length of a command."""
    return Throttle()
