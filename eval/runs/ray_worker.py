"""What runs inside Ray's actors. A worker is sent pixels and sends back results, so it needs no shared disk."""

import os
import threading
from collections.abc import Callable
from typing import Any

import ray

from backends.budget import Budget
from backends.errors import StopRun
from backends.imaging.images import Scan
from backends.local.engine import unload
from backends.roles import Models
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


class _BudgetClient(Budget):
    def __init__(self, shared: Any, worker: int, max_cost: float | None) -> None:
        super().__init__(max_cost=max_cost)
        self._shared, self._worker = shared, worker

    def reserve(self, most: float, again: bool = False) -> None:
        if refusal := ray.get(self._shared.reserve.remote(self._worker, most, again)):
            raise StopRun(refusal)

    def settle(self, most: float, cost: float | None) -> None:
        ray.get(self._shared.settle.remote(self._worker, most, cost))


class Worker:
    """It outlives a run, and with it the weights that it has loaded."""

    def __init__(self, environment: dict[str, str]) -> None:
        os.environ.update(environment)

    def begin(self, config: RunConfig, build: Callable[[], Program], shared: Any, number: int) -> int:
        """Get ready for a run. Returns the process id."""
        unload(keep=[config.model.name, config.llm.name])
        self._program = build()
        budget = _BudgetClient(shared, number, config.max_cost) if shared else Budget()
        self._models = Models.open(config, self._program.roles(), budget)
        for model in self._models.by_role.values():
            model.engine.check()
        return os.getpid()

    def answer(self, question: Question, scan: Scan, *more: Scan) -> Result:
        scans = dict(zip(question.paths, (scan, *more), strict=True))
        return answer_one(self._program, self._models, question, scans.__getitem__)
