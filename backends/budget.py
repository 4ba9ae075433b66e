"""What one command may spend, and the log of what a run has spent."""

import json
import os
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

from backends.errors import StopRun


def total(costs: Iterable[float | None]) -> float | None:
    """None if any is unknown."""
    listed = list(costs)
    return None if None in listed else sum(filter(None, listed), 0.0)


def read_log(file: Path) -> Iterator[dict[str, Any]]:
    """See `Budget.logging_to`. A line that a full disk tore is skipped."""
    with suppress(FileNotFoundError), file.open("rb") as lines:
        for line in lines:
            with suppress(ValueError):
                yield json.loads(line)


def paid_in(file: Path, settings: Collection[str] = ("model", "llm")) -> float | None:
    return total(line["paid"] for line in read_log(file) if line.get("setting") in settings)


class Budget:
    """Counts calls and dollars across threads.

    A call reserves the most that it could cost before it is sent, so calls in flight cannot pass the cap together.
    """

    def __init__(self, max_calls: int | None = None, max_cost: float | None = None) -> None:
        self.max_calls = max_calls
        self.max_cost = max_cost
        self.calls = 0
        self.cost = 0.0
        self.unpriced_calls = 0
        self.refusal: str | None = None
        """Why a call was last turned away."""
        self.checks: list[Callable[[], None]] = []
        """What must hold before the command spends time on loading weights. Each raises StopRun if it does not."""
        self._log_file: Path | None = None
        self._reserved = 0.0
        self._in_flight = 0
        self._changed = threading.Condition()

    @contextmanager
    def logging_to(self, file: Path) -> Iterator[None]:
        """Engines note there each cache `key` that they use, and what each try was `paid`, by `setting`.

        A question's steps are stored only when it ends, so a kill would lose both.
        """
        outer, self._log_file = self._log_file, file
        try:
            yield
        finally:
            self._log_file = outer

    def log(self, **line: Any) -> None:
        if not (file := self._log_file):
            return
        with suppress(OSError):  # The run's own files will report it.
            mode = file.parent.stat().st_mode & 0o666
            with open(file, "ab", opener=lambda path, flags: os.open(path, flags, mode)) as stream:
                stream.write(json.dumps(line).encode() + b"\n")

    def run_checks(self) -> None:
        for check in list(self.checks):
            check()

    def reserve(self, most: float, again: bool = False) -> None:
        """Admit a call that costs at most `most`, waiting for others to settle if that might make room.

        `again` marks a further try, which can be billed but is not a further call.
        """
        with self._changed:
            while self.max_cost is not None and most > 0 and self.cost + self._reserved + most > self.max_cost:
                if not self._in_flight:
                    self._refuse(
                        f"max_cost={self.max_cost:g} is reached: ${self.cost:.4f} is spent, and the next call could "
                        f"cost ${most:.4f}. Repeat the command to spend that much again, or raise max_cost."
                    )
                self._changed.wait()
            if not again and self.max_calls is not None and self.calls >= self.max_calls:
                self._refuse(
                    f"max_calls={self.max_calls} is reached. Repeat the command to make as many calls again, "
                    "or raise max_calls."
                )
            self.calls += not again
            self._in_flight += most > 0  # A free call makes no room, so nobody waits for it.
            self._reserved += most

    def _refuse(self, reason: str) -> NoReturn:
        self.refusal = reason
        raise StopRun(reason)

    def settle(self, most: float, cost: float | None) -> None:
        """Replace a call's reservation with what it cost. Where that is unknown, the reservation is charged."""
        with self._changed:
            self._in_flight -= most > 0
            self._reserved -= most
            self.cost += most if cost is None else cost
            self.unpriced_calls += cost is None
            self._changed.notify_all()
