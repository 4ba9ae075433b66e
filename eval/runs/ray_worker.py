"""What runs inside Ray's actors. A worker is sent pixels and sends back results, so it needs no shared disk."""

import logging
import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from logging.handlers import QueueHandler
from queue import Empty, SimpleQueue
from typing import Any

import ray

from backends.budget import Budget
from backends.errors import StopRun
from backends.imaging.images import Scan
from backends.local.devices import choose_device
from backends.local.engine import unload
from backends.roles import Models
from backends.settings import LocalModel
from eval.config import RunConfig
from eval.records import Question, Result
from eval.runs.recipe import Program
from eval.runs.runner import answer_one


class SharedBudget:
    """The one budget of all workers."""

    def __init__(self, max_calls: int | None, max_cost: float | None, calls: int, cost: float) -> None:
        self._budget = Budget(max_calls, max_cost)
        self._budget.calls, self._budget.cost = calls, cost
        self._open: dict[int, list[float]] = {}
        self._dead: set[int] = set()
        self._lock = threading.Lock()

    def reserve(self, worker: int, most: float, again: bool = False) -> str | None:
        """Why the call is refused, if it is."""
        try:
            self._budget.reserve(most, again)
        except StopRun as refusal:
            return str(refusal)
        with self._lock:
            self._open.setdefault(worker, []).append(most)
        if worker in self._dead:
            self.forfeit(worker)
        return None

    def settle(self, worker: int, most: float, cost: float | None) -> None:
        with self._lock:
            if most in self._open.get(worker, ()):
                self._open[worker].remove(most)
                self._budget.settle(most, cost)

    def forfeit(self, worker: int) -> None:
        """Count a dead worker's open calls at the most that they could have cost."""
        self._dead.add(worker)
        for most in list(self._open.get(worker, ())):
            self.settle(worker, most, most)

    def spent(self) -> tuple[int, float]:
        return self._budget.calls, self._budget.cost


class _WorkerBudget(Budget):
    def __init__(self, shared: Any, worker: int, max_cost: float | None, lines: SimpleQueue[Any]) -> None:
        super().__init__(max_cost=max_cost)
        self._shared, self._worker, self._lines = shared, worker, lines

    def reserve(self, most: float, again: bool = False) -> None:
        if self._shared and (refusal := ray.get(self._shared.reserve.remote(self._worker, most, again))):
            raise StopRun(refusal)

    def settle(self, most: float, cost: float | None) -> None:
        if self._shared:
            ray.get(self._shared.settle.remote(self._worker, most, cost))

    def log(self, **line: Any) -> None:
        self._lines.put(line)


class Worker:
    """It outlives a run, and with it the weights that it has loaded."""

    def __init__(self, environment: dict[str, str]) -> None:
        os.environ.update(environment)
        self._logged: SimpleQueue[Any] = SimpleQueue()
        handler = QueueHandler(self._logged)
        handler.setLevel(logging.WARNING)
        for package in ("backends", "eval", "programs"):
            logging.getLogger(package).addHandler(handler)

    def process(self) -> tuple[str, int]:
        return socket.gethostname(), os.getpid()

    def precision(self, model: LocalModel) -> str:
        return model.precision(choose_device(model.device))

    def begin(self, config: RunConfig, build: Callable[[], Program], shared: Any, number: int) -> None:
        """Get ready for a run."""
        unload(keep=filter(None, [config.model.name, config.llm.name]))
        self._program = build()
        budget = _WorkerBudget(shared, number, config.max_cost, self._logged)
        self._models = Models.open(config, self._program.roles(), budget)
        for model in self._models.by_role.values():
            model.engine.check()

    def answer(self, question: Question, *scans: Scan) -> tuple[Result, list[logging.LogRecord | dict[str, Any]]]:
        """With the warnings, and the lines for calls.jsonl, that have come up since the last answer."""
        by_path = dict(zip(question.paths, scans, strict=True))
        result, logged = answer_one(self._program, self._models, question, lambda path, mask=None: by_path[path]), []
        with suppress(Empty):
            while True:
                logged.append(self._logged.get_nowait())
        return result, logged
