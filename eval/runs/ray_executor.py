"""Spreads questions over Ray actors. Only the driver reads images and writes the run folder."""

import logging
import math
import socket
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import psutil

from backends.budget import Budget
from backends.errors import StopRun, UserError
from backends.imaging.tags import burned_in
from backends.redaction import describe_error
from backends.roles import MLLM, Models, source_of
from backends.settings import LocalModel
from eval.config import RunConfig
from eval.grading.settings import EntailmentConfig, JudgeConfig
from eval.records import Question, Result
from eval.runs.plan import Plan
from eval.runs.ray_cluster import Node, connect, other_machines, place_workers, worker_environment
from eval.runs.runner import blank_result, by_image, scan_loader, scans_of, stop_reason

logger = logging.getLogger(__name__)

_MOST_TRIES = 3
"""A question whose worker dies this often fails, since it may be the cause."""
_START_SECONDS, _END_SECONDS = 600, 60
_THREADS = 1024
_idle: list["_Actor"] = []
"""Kept between the runs of a sweep, so that their weights load once."""


def pinned_by_workers(plan: Plan) -> RunConfig:
    """The settings under which the driver describes a run's models, which it never loads.

    On a cluster its own devices do not count. A new run takes the precision that a worker chooses.
    """
    changes: dict[str, Any] = {}
    for name, model in _local_models(plan).items() if plan.config.executor.address else ():
        dtype = model.dtype
        if dtype == "auto" and plan.folder.exists:
            dtype = plan.folder.manifest["identity"].get(name, {}).get("dtype", dtype)
        if dtype == "auto":
            with _connected(plan) as ray:
                (actor,) = _actors(ray, plan, _placed(ray, plan)[1], 1)
                dtype = ray.get(actor.handle.precision.remote(model))
                _idle.append(actor)
        changes |= {f"{name}.device": "cpu", f"{name}.dtype": dtype}
    return plan.config.changed(changes) if changes else plan.config


def answer_on_ray(
    plan: Plan, models: Models, questions: list[Question], budget: Budget, width: int
) -> Iterator[Result]:
    """Results as they finish. `width` questions are in flight on all workers together."""
    if _local_models(plan):
        budget.run_checks()
    with _connected(plan) as ray:
        yield from _Dispatcher(ray, plan, models, questions, budget, width).results()


def make_way_for(judge: JudgeConfig) -> None:
    """End the workers that hold memory which a local judge needs. The small `nli` fits beside those on a CPU."""
    is_large = isinstance(judge, LocalModel)
    if is_large or isinstance(judge, EntailmentConfig):
        _end([own for own in _idle if own.local_process and (is_large or own.options["num_gpus"])])


@contextmanager
def _connected(plan: Plan) -> Iterator[Any]:
    ray = connect(plan.config.executor)
    try:
        yield ray
    except ray.exceptions.RayTaskError as error:
        raise StopRun(
            f"A Ray worker failed: {describe_error(error.cause)} Each node needs MC-CoT, your own code and the keys."
        ) from None
    except (ray.exceptions.RayError, ConnectionError) as error:
        _idle.clear()
        raise StopRun(
            f"Ray failed: {describe_error(error)}. The answers so far are saved, and the same command resumes."
        ) from error


@dataclass(eq=False)
class _Actor:
    handle: Any
    options: dict[str, Any]
    pid: int
    local_process: psutil.Process | None
    """None on another machine."""


def _placed(ray: Any, plan: Plan) -> tuple[int, dict[str, Any]]:
    devices = [model.device for model in _local_models(plan).values()]
    return place_workers(plan.config.executor, _nodes(ray), devices, plan.config.local_only)


def _nodes(ray: Any) -> list[Node]:
    return [node for node in ray.nodes() if node["Alive"]]


def _actors(ray: Any, plan: Plan, options: dict[str, Any], number: int) -> list[_Actor]:
    """Idle ones first. They have been sent nothing of this run."""
    from eval.runs.ray_worker import Worker

    _end([own for own in _idle if own.options != options])
    actors, _idle[:] = _idle[:number], _idle[number:]
    kind = ray.remote(max_concurrency=_THREADS, **options)(Worker)
    handles = [kind.remote(worker_environment(plan.config.executor)) for _ in range(number - len(actors))]
    try:
        processes = ray.get([handle.process.remote() for handle in handles], timeout=_START_SECONDS)
    except ray.exceptions.GetTimeoutError:
        raise StopRun(
            "Ray found no room for the workers. Lower executor.workers, executor.cpus or executor.gpus."
        ) from None
    for handle, (host, pid) in zip(handles, processes, strict=True):
        is_here = host == socket.gethostname() and psutil.pid_exists(pid)
        actors.append(_Actor(handle, options, pid, psutil.Process(pid) if is_here else None))
    return actors


def _end(actors: list[_Actor]) -> None:
    """Their memory is free only once their processes are gone."""
    for actor in actors:
        import ray

        _idle.remove(actor)
        ray.kill(actor.handle)
    psutil.wait_procs([own.local_process for own in actors if own.local_process], _END_SECONDS)


@dataclass(eq=False)
class _WorkerHandle:
    number: int
    actor: _Actor
    queue: deque[Question] = field(default_factory=deque)
    running: dict[Any, Question] = field(default_factory=dict)


class _Dispatcher:
    def __init__(
        self, ray: Any, plan: Plan, models: Models, questions: list[Question], budget: Budget, width: int
    ) -> None:
        from eval.runs.ray_worker import SharedBudget

        self._ray, self._plan, self._budget = ray, plan, budget
        fitting, self._options = _placed(ray, plan)
        self._count = min(fitting, width)
        self._vision = models.by_role.get(MLLM)
        self._groups = deque(by_image(questions))
        self._width = max(1, min(width // self._count, math.ceil(len(questions) / self._count)))
        self._config = _worker_config(plan.config, models, self._count)
        self._scans = scan_loader(plan.view)
        self._tries: Counter[str] = Counter()
        self._numbers = count(1)
        self._machines: set[str] = set()
        self._warned: set[str] = set()
        self._stopping = False
        self._shared = None
        if budget.max_calls is not None or budget.max_cost is not None:
            shared = ray.remote(num_cpus=0, max_concurrency=max(_THREADS, 16 * width))(SharedBudget)
            self._shared = shared.remote(budget.max_calls, budget.max_cost, budget.calls, budget.cost)

    def results(self) -> Iterator[Result]:
        workers = self._start(self._count)
        while True:
            for worker in workers:
                yield from self._fill(worker)
            owners = {task: worker for worker in workers for task in worker.running}
            if not owners:
                break
            (task,), _ = self._ray.wait(list(owners))
            worker = owners[task]
            try:
                result, logged = self._ray.get(task)
            except (self._ray.exceptions.RayActorError, self._ray.exceptions.OutOfMemoryError):
                yield from self._requeue(worker)
                workers[workers.index(worker)] = self._start(1)[0]
                continue
            del worker.running[task]
            for own in logged:
                self._pass_on(own)
            self._stopping |= stop_reason(result) is not None
            yield result
        _idle.extend(worker.actor for worker in workers)
        if self._shared:
            self._budget.calls, self._budget.cost = self._ray.get(self._shared.spent.remote())

    def _fill(self, worker: _WorkerHandle) -> Iterator[Result]:
        """Hand out questions an image at a time. Yields the failures of images that cannot be read."""
        while len(worker.running) < self._width and (worker.queue or self._groups) and not self._stopping:
            if not worker.queue:
                worker.queue.extend(self._groups.popleft())
            question = worker.queue.popleft()
            try:
                self._check_images(question)
                task = worker.actor.handle.answer.remote(question, *scans_of(question, self._scans))
                worker.running[task] = question
            except UserError as error:
                yield {**blank_result(question), "error": describe_error(error)}

    def _check_images(self, question: Question) -> None:
        """A worker gets no files, so it cannot read their headers."""
        if self._vision:
            self._vision.engine.check_images(question.paths, self._plan.view)
        guarded = self._machines and not self._config.executor.send_burned_in
        if guarded and any(burned_in(path, self._plan.view) for path in question.paths):
            raise UserError("Its pixels hold identifying text. For the cluster, set executor.send_burned_in=true.")

    def _requeue(self, dead: _WorkerHandle) -> Iterator[Result]:
        logger.warning("Ray worker %d died. Its %d questions in flight go to another.", dead.number, len(dead.running))
        self._ray.kill(dead.actor.handle)
        if self._shared:
            self._ray.get(self._shared.forfeit.remote(dead.number))
        self._tries.update(question.id for question in dead.running.values())
        owed = [*dead.running.values(), *dead.queue]
        self._groups.extendleft(by_image(question for question in owed if self._tries[question.id] < _MOST_TRIES))
        error = f"Its Ray worker died {_MOST_TRIES} times. Lower concurrency, or give the workers more memory."
        for question in (own for own in owed if self._tries[own.id] >= _MOST_TRIES):
            yield {**blank_result(question), "error": error}

    def _start(self, number: int) -> list[_WorkerHandle]:
        actors = _actors(self._ray, self._plan, self._options, number)
        _end(list(_idle))
        # The cluster may have added nodes for these workers. Under `local_only` they are placed on none of those.
        if not self._config.local_only and (new := other_machines(_nodes(self._ray)) - self._machines):
            self._machines |= new
            logger.warning("Leaves this machine: executor=ray sends images and text to %s.", ", ".join(sorted(new)))
        workers = [_WorkerHandle(next(self._numbers), actor) for actor in actors]
        build = self._plan.recipe.build
        self._ray.get([own.actor.handle.begin.remote(self._config, build, self._shared, own.number) for own in workers])
        for worker in workers:
            logger.info("Ray worker %d is process %d.", worker.number, worker.actor.pid)
        return workers

    def _pass_on(self, logged: logging.LogRecord | dict[str, Any]) -> None:
        if isinstance(logged, dict):
            self._budget.log(**logged)
        elif logged.getMessage() not in self._warned:
            self._warned.add(logged.getMessage())
            logger.log(logged.levelno, "On a Ray worker: %s", logged.getMessage())


def _local_models(plan: Plan) -> dict[str, LocalModel]:
    return {name: own for name in plan.sources if isinstance(own := plan.config.model_named(name), LocalModel)}


def _worker_config(config: RunConfig, models: Models, workers: int) -> RunConfig:
    """Workers use the revision and precision that run.json records, and share each provider's limits."""
    changes: dict[str, Any] = {}
    for role, model in models.by_role.items():
        name = source_of(role, config)
        own = config.model_named(name)
        if isinstance(own, LocalModel):
            changes |= {f"{name}.{key}": model.identity[key] for key in ("revision", "dtype")}
        else:
            changes[f"{name}.rpm"] = own.rpm and own.rpm / workers
            changes[f"{name}.max_in_flight"] = own.max_in_flight and max(1, own.max_in_flight // workers)
    return config.changed(changes)
