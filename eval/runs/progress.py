"""The progress bar of a run."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

_TRUST = 16
"""How many finished questions weigh as much as the expected number of steps."""


class Work:
    """The share of a run that is done, by its steps: batched questions all finish together, after a long wait."""

    def __init__(self, questions: int, expected_steps: float, partly_done: Callable[[], float] = float) -> None:
        self._partly_done = partly_done
        self._questions, self._expected = questions, max(expected_steps, 1)
        self._steps = self._finished = self._steps_of_finished = 0
        self._most, self._makes_calls = 0.0, expected_steps > 0

    def step(self, _: object) -> None:
        self._steps += 1

    def finish(self, steps: int) -> None:
        if self._makes_calls and not steps:  # Such as a vote that stands. It says nothing about the others' time.
            self._questions -= 1
            return
        self._finished += 1
        self._steps_of_finished += steps

    def share(self) -> float:
        if self._finished >= self._questions:
            return 1.0
        # The questions with the fewest steps finish first, so the expectation gives way only slowly.
        each = (self._steps_of_finished + _TRUST * self._expected) / (self._finished + _TRUST)
        steps = max(self._steps - self._steps_of_finished, 0) + self._partly_done()
        under_way = min(steps / each, 0.95 * (self._questions - self._finished))
        self._most = max(self._most, (self._finished + under_way) / self._questions)
        return self._most


@contextmanager
def progress_bar(
    total: int, done: int, counters: Callable[[], dict[str, int]], work: Work | None = None
) -> Iterator[tqdm]:
    """It counts questions. With `work`, its length and its estimate follow that."""
    interval = 1 if sys.stderr.isatty() else 20
    finished = threading.Event()

    class Bar(tqdm):
        @property
        def format_dict(self) -> dict[str, Any]:
            shown: dict[str, Any] = super().format_dict
            if work:
                layout = f"{{l_bar}}{{bar}}| {self.n}/{total} [{{elapsed}}<{{remaining}}{{postfix}}]"
                shown |= {"n": done + work.share() * (total - done), "bar_format": layout}
            return shown

    with Bar(desc="Answering", total=total, initial=done, unit="question", mininterval=interval, smoothing=0) as bar:

        def refresh() -> None:
            while not finished.wait(interval):
                bar.set_postfix({name: value for name, value in counters().items() if value})

        threading.Thread(target=refresh, daemon=True).start()
        try:
            yield bar
        finally:
            finished.set()
