"""Spreads questions over Ray actors. Only the driver reads images and writes the run folder."""

import logging
import math
import os
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any
from unittest import mock

from backends.budget import Budget
from backends.errors import StopRun, UserError
from backends.redaction import describe_error
from backends.roles import Models, source_of
from eval.config import ExecutorConfig
from eval.records import Question, Result, Settings
from eval.runs.ray_gpus import share_gpus
from eval.runs.plan import Plan
from eval.runs.runner import blank_result, by_image, scan_loader, stop_reason

logger = logging.getLogger(__name__)

_MOST_TRIES = 3
"""A question whose worker dies this often fails, since it may be the cause."""
_START_SECONDS = 600
_THREADS = 1024
_idle_actors: list[tuple[tuple[float, float], Any]] = []
"""Kept between the runs of a sweep, each with its CPUs and GPUs."""


def answer_on_ray(
    plan: Plan, models: Models, questions: list[Question], budget: Budget, width: int
) -> Iterator[Result]:
    """Results as they finish. `width` questions are in flight on all workers together."""
    if any(plan.settings[name]["backend"] == "local" for name in plan.sources):
        budget.run_checks()
    ray = _connect(plan.config.executor)
    try:
        yield from _Dispatch(ray, plan, models, questions, budget, width).results()
    except (ray.exceptions.RayError, ConnectionError) as error:
        raise StopRun(
            f"Ray failed: {describe_error(error)}. The answers so far are saved, and the same command resumes."
        ) from error


def _connect(executor: ExecutorConfig) -> Any:
    if not executor.address:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # On any system, this keeps Ray on loopback.
    try:
        import ray
    except ImportError as error:
        raise UserError("executor=ray needs Ray. Install it: pip install 'ray>=2.61,<3'") from error
    if ray.is_initialized():
        return ray
    try:
        if executor.address:
            ray.init(executor.address, logging_level=logging.ERROR, log_to_driver=False)
        else:
            start_local_ray(math.ceil(executor.workers * _cpus(executor)))
    except Exception as error:
        raise UserError(
            f"Ray could not be started or joined ({describe_error(error)}). Check executor.address."
        ) from error
    return ray


def start_local_ray(cpus: int) -> None:
    import ray
    from ray._private.node import Node

    # Ray's API server asks cloud metadata addresses where it runs, even with the dashboard and usage statistics off.
    # So does its TPU detection.
    with mock.patch.object(Node, "start_api_server"):
        ray.init(
            "local",
            num_cpus=cpus,
            resources={"TPU": 0},
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
        )


def _cpus(executor: ExecutorConfig) -> float:
    share = 1 if executor.address else max(1, (os.cpu_count() or 1) // executor.workers)
    return float(share if executor.cpus is None else executor.cpus)


@dataclass(eq=False)
class _Seat:
    """A worker, and its share of the questions."""

    number: int
    actor: Any
    queue: deque[Question] = field(default_factory=deque)
    running: dict[Any, Question] = field(default_factory=dict)


class _Dispatch:
    def __init__(
        self, ray: Any, plan: Plan, models: Models, questions: list[Question], budget: Budget, width: int
    ) -> None:
        from eval.runs.ray_worker import Ledger

        self._ray, self._plan, self._budget = ray, plan, budget
        self._executor = plan.config.executor
        configs = [plan.settings[name] for name in plan.sources]
        devices = [config["device"] for config in configs if config["backend"] == "local"]
        present = ray.cluster_resources().get("GPU", 0)
        self._workers, gpus = share_gpus(min(self._executor.workers, width), self._executor.gpus, present, devices)
        self._resources = _cpus(self._executor), gpus
        self._groups = deque(by_image(questions))
        self._width = max(1, min(width // self._workers, math.ceil(len(questions) / self._workers)))
        self._settings = _worker_settings(plan.settings, models, self._workers)
        self._scans = scan_loader(plan.view)
        self._tries: Counter[str] = Counter()
        self._numbers = count(1)
        self._stopping = False
        self._ledger = None
        if budget.max_calls is not None or budget.max_cost is not None:
            ledger = ray.remote(num_cpus=0, max_concurrency=max(_THREADS, 16 * width))(Ledger)
            self._ledger = ledger.remote(budget.max_calls, budget.max_cost, budget.calls, budget.cost)

    def results(self) -> Iterator[Result]:
        seats = self._hire(self._workers)
        while True:
            for seat in seats:
                yield from self._fill(seat)
            owners = {task: seat for seat in seats for task in seat.running}
            if not owners:
                break
            (task,), _ = self._ray.wait(list(owners))
            seat = owners[task]
            try:
                result = self._ray.get(task)
            except (self._ray.exceptions.RayActorError, self._ray.exceptions.OutOfMemoryError):
                yield from self._bury(seat)
                seats[seats.index(seat)] = self._hire(1)[0]
                continue
            del seat.running[task]
            self._stopping |= stop_reason(result) is not None
            yield result
        _idle_actors.extend((self._resources, seat.actor) for seat in seats)
        if self._ledger:
            self._budget.calls, self._budget.cost = self._ray.get(self._ledger.spent.remote())

    def _fill(self, seat: _Seat) -> Iterator[Result]:
        """Hand out questions an image at a time. Yields the failures of images that cannot be read."""
        while len(seat.running) < self._width and (seat.queue or self._groups) and not self._stopping:
            if not seat.queue:
                seat.queue.extend(self._groups.popleft())
            question = seat.queue.popleft()
            try:
                seat.running[seat.actor.answer.remote(question, *map(self._scans, question.paths))] = question
            except UserError as error:
                yield {**blank_result(question), "error": describe_error(error)}

    def _bury(self, seat: _Seat) -> Iterator[Result]:
        logger.warning("Ray worker %d died. Its %d questions in flight go to another.", seat.number, len(seat.running))
        self._ray.kill(seat.actor)
        if self._ledger:
            self._ray.get(self._ledger.forfeit.remote(seat.number))
        self._tries.update(question.id for question in seat.running.values())
        owed = [*seat.running.values(), *seat.queue]
        self._groups.extendleft(by_image(question for question in owed if self._tries[question.id] < _MOST_TRIES))
        for question in owed:
            if self._tries[question.id] >= _MOST_TRIES:
                yield {
                    **blank_result(question),
                    "error": (
                        f"Its Ray worker died {_MOST_TRIES} times. Lower concurrency, or give the workers more memory."
                    ),
                }

    def _hire(self, number: int) -> list[_Seat]:
        from eval.runs.ray_worker import Worker

        actors: list[Any] = []
        while _idle_actors:
            resources, actor = _idle_actors.pop()
            if resources == self._resources and len(actors) < number:
                actors.append(actor)
            else:
                self._ray.kill(actor)  # It would keep its GPU, and its weights on it.
        cpus, gpus = self._resources
        kind = self._ray.remote(num_cpus=cpus, num_gpus=gpus, max_concurrency=_THREADS)(Worker)
        seats = [_Seat(next(self._numbers), actors.pop() if actors else kind.remote()) for _ in range(number)]
        begun = [
            seat.actor.begin.remote(self._settings, self._plan.recipe.build, self._ledger, seat.number)
            for seat in seats
        ]
        try:
            processes = self._ray.get(begun, timeout=_START_SECONDS)
        except self._ray.exceptions.GetTimeoutError:
            raise StopRun(
                "Ray found no room for the workers. Lower executor.workers, executor.cpus or executor.gpus."
            ) from None
        except self._ray.exceptions.RayTaskError as error:
            raise StopRun(
                f"A Ray worker could not start: {describe_error(error.cause)} Each node needs MC-CoT and the keys."
            ) from None
        for seat, process in zip(seats, processes, strict=True):
            logger.info("Ray worker %d is process %d.", seat.number, process)
        return seats


def _worker_settings(settings: Settings, models: Models, workers: int) -> Settings:
    """Workers use the revision and precision that run.json records, and share each provider's limits."""
    own = dict(settings)
    for role, model in models.by_role.items():
        name = source_of(role, settings)
        config = settings[name]
        if config["backend"] == "local":
            own[name] = config | {key: model.identity[key] for key in ("revision", "dtype")}
        else:
            own[name] = config | {
                "rpm": config["rpm"] and config["rpm"] / workers,
                "max_in_flight": config["max_in_flight"] and max(1, config["max_in_flight"] // workers),
            }
    return own
