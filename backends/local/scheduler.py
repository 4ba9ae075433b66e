"""The one thread that runs all local models, so that they take turns instead of fighting over the cores."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from backends.calls import Call, Reply
from backends.local.batcher import Batcher, Job

_GATHER_SECONDS = 0.02
"""After a pause, callers that start together get this long to arrive in one batch."""
_MOST_TURNS_SKIPPED = 400


class Scheduler:
    def __init__(self) -> None:
        self._skipped: dict[Batcher, int] = {}
        self._lock = threading.Lock()
        self._working = False
        self._current: Batcher | None = None
        self._stepping = threading.Lock()
        self._queue = threading.Lock()
        """Held while waiting for `_stepping`, which the working thread would otherwise take again at once."""

    def run(self, batcher: Batcher, call: Call) -> Reply:
        job = Job(call)
        with self._lock:
            batcher.waiting.append(job)
            self._skipped.setdefault(batcher, 0)
            if not self._working:
                self._working = True
                threading.Thread(target=self._work, name="local-models", daemon=True).start()
        return job.future.result()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """No model computes meanwhile, and none that is idle is kept alive by the scheduler."""
        with self._turn():
            with self._lock:
                self._skipped = {batcher: turns for batcher, turns in self._skipped.items() if batcher.load}
                self._current = None
            yield

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._queue:
            self._stepping.acquire()
        try:
            yield
        finally:
            self._stepping.release()

    def _work(self) -> None:
        time.sleep(_GATHER_SECONDS)
        with torch.inference_mode():
            while True:
                with self._turn():
                    self._current = self._choose(self._current)
                    if self._current is None:
                        return
                    self._current.step()

    def _choose(self, current: Batcher | None) -> Batcher | None:
        """Every pass reads all the weights however few calls it serves, so the model with most calls goes next."""
        with self._lock:
            self._skipped = {batcher: turns + 1 for batcher, turns in self._skipped.items() if batcher.load}
            if not self._skipped:
                self._working = False
                return None
            overdue = [batcher for batcher, turns in self._skipped.items() if turns > _MOST_TURNS_SKIPPED]
            # The current model is favoured, so that its calls finish and join the other model's batch.
            chosen = max(overdue or self._skipped, key=lambda batcher: batcher.load * (3 if batcher is current else 1))
            self._skipped[chosen] = 0
            return chosen


SCHEDULER = Scheduler()
