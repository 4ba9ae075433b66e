"""What one provider can bear: how fast requests go out, and when its trouble is more than one question's."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Literal

_LOST_CALLS_TO_STOP = 10
"""This many calls in a row that used up their tries, with no reply in between, mean that the provider is down."""
_REJECTIONS_TO_TEST = 3
_REJECTIONS_TO_STOP = 100
"""Even if a trial call passes, as it does when every image is too large."""


class Health:
    def __init__(self, before_first_reply: int) -> None:
        self.replies = 0
        self._before_first_reply = before_first_reply
        self._unproven = 0
        self._changed = threading.Condition()
        self._testing = threading.Lock()
        self.forget()

    def forget(self) -> None:
        self._lost = self._rejected = 0
        self._next_test = _REJECTIONS_TO_TEST

    @contextmanager
    def gate(self) -> Iterator[None]:
        """Until the provider has answered once, few calls go out, so that a bad key is not tried 64 times."""
        with self._changed:
            self._changed.wait_for(lambda: self.replies or self._unproven < self._before_first_reply)
            self._unproven += 1
        try:
            with self._testing:
                pass
            yield
        finally:
            with self._changed:
                self._unproven -= 1
                self._changed.notify_all()

    def answered(self) -> None:
        with self._changed:
            self.replies += 1
            self.forget()

    def is_down(self) -> bool:
        """Count a call that used up its tries."""
        with self._changed:
            self._lost += 1
            return self._lost >= _LOST_CALLS_TO_STOP

    @contextmanager
    def rejection(self) -> Iterator[Literal["tolerate", "test", "stop"]]:
        """Count a rejected call, and say what to do. No other call passes the gate until that is done.

        Counting alone, with no test, would also stop a resumed run in which only bad questions are left.
        """
        with self._testing:
            self._rejected += 1
            due = self._rejected >= self._next_test
            self._next_test *= 4 if due else 1
            yield "stop" if self._rejected >= _REJECTIONS_TO_STOP else "test" if due else "tolerate"


class Throttle:
    def __init__(self) -> None:
        self._interval = 0.0
        self.most_in_flight = math.inf
        self._in_flight = 0
        self._next = 0.0
        self._changed = threading.Condition()

    @contextmanager
    def turn(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: self._in_flight < self.most_in_flight)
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
            self.most_in_flight = min(self.most_in_flight, in_flight or math.inf)


@cache
def throttle_of(provider: str, api_base: str | None, command: object) -> Throttle:
    """The throttle that all roles on one provider share for the length of a command."""
    return Throttle()
