"""Spreads questions over Ray actors. Only the driver reads images and writes the run folder."""

import logging
import math
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from backends.budget import Budget
from backends.errors import StopRun, UserError
from backends.imaging.tags import burned_in
from backends.redaction import describe_error
from backends.roles import MLLM, Models, source_of
from backends.settings import LocalModel
from eval.config import RunConfig
from eval.records import Question, Result
from eval.runs.plan import Plan
from eval.runs.ray_cluster import check_nodes, connect, cpus_of, share_gpus, worker_environment
from eval.runs.runner import blank_result, by_image, scan_loader, stop_reason

logger = logging.getLogger(__name__)

_MOST_TRIES = 3
"""A question whose worker dies this often fails, since it may be the cause."""
_START_SECONDS = 600
_THREADS = 1024
_idle_actors: list[tuple[dict[str, Any], Any]] = []
"""Kept between the runs of a sweep, each with the options that placed it."""


def answer_on_ray(
    plan: Plan, models: Models, questions: list[Question], budget: Budget, width: int
) -> Iterator[Result]:
    """Results as they finish. `width` questions are in flight on all workers together."""
    if _local_models(plan):
        budget.run_checks()
    ray = connect(plan.config.executor)
    try:
        yield from _Dispatcher(ray, plan, models, questions, budget, width).results()
    except (ray.exceptions.RayError, ConnectionError) as error:
        raise StopRun(
            f"Ray failed: {describe_error(error)}. The answers so far are saved, and the same command resumes."
        ) from error


@dataclass(eq=False)
class _WorkerHandle:
    number: int
    actor: Any
    queue: deque[Question] = field(default_factory=deque)
    running: dict[Any, Question] = field(default_factory=dict)


class _Dispatcher:
    def __init__(
        self, ray: Any, plan: Plan, models: Models, questions: list[Question], budget: Budget, width: int
    ) -> None:
        from eval.runs.ray_worker import SharedBudget

        self._ray, self._plan, self._budget = ray, plan, budget
        executor, nodes = plan.config.executor, [node for node in ray.nodes() if node["Alive"]]
        self._remote = check_nodes(nodes, plan.config.local_only) and not plan.config.send_burned_in
        self._vision = models.by_role.get(MLLM)
        devices = [model.device for model in _local_models(plan)]
        present = ray.cluster_resources().get("GPU", 0)
        self._count, gpus = share_gpus(min(executor.workers, width), executor.gpus, present, devices)
        # A node that joins later has not been checked.
        checked = {"ray.io/node-id": f"in({','.join(node['NodeID'] for node in nodes)})"}
        self._options = {"num_cpus": cpus_of(executor), "num_gpus": gpus, "max_concurrency": _THREADS}
        self._options |= {"label_selector": checked} if plan.config.local_only else {}
        self._groups = deque(by_image(questions))
        self._width = max(1, min(width // self._count, math.ceil(len(questions) / self._count)))
        self._config = _worker_config(plan.config, models, self._count)
        self._scans = scan_loader(plan.view)
        self._tries: Counter[str] = Counter()
        self._numbers = count(1)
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
                result = self._ray.get(task)
            except (self._ray.exceptions.RayActorError, self._ray.exceptions.OutOfMemoryError):
                yield from self._requeue(worker)
                workers[workers.index(worker)] = self._start(1)[0]
                continue
            del worker.running[task]
            self._stopping |= stop_reason(result) is not None
            yield result
        _idle_actors.extend((self._options, worker.actor) for worker in workers)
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
                worker.running[worker.actor.answer.remote(question, *map(self._scans, question.paths))] = question
            except UserError as error:
                yield {**blank_result(question), "error": describe_error(error)}

    def _check_images(self, question: Question) -> None:
        """A worker gets no files, so it cannot read their headers."""
        if self._vision:
            self._vision.engine.check_images(question.paths, self._plan.view)
        if self._remote and any(burned_in(path, self._plan.view) for path in question.paths):
            raise UserError("Its pixels hold identifying text. To send it to the cluster, set send_burned_in=true.")

    def _requeue(self, dead: _WorkerHandle) -> Iterator[Result]:
        logger.warning("Ray worker %d died. Its %d questions in flight go to another.", dead.number, len(dead.running))
        self._ray.kill(dead.actor)
        if self._shared:
            self._ray.get(self._shared.forfeit.remote(dead.number))
        self._tries.update(question.id for question in dead.running.values())
        owed = [*dead.running.values(), *dead.queue]
        self._groups.extendleft(by_image(question for question in owed if self._tries[question.id] < _MOST_TRIES))
        error = f"Its Ray worker died {_MOST_TRIES} times. Lower concurrency, or give the workers more memory."
        yield from ({**blank_result(own), "error": error} for own in owed if self._tries[own.id] >= _MOST_TRIES)

    def _start(self, number: int) -> list[_WorkerHandle]:
        from eval.runs.ray_worker import Worker

        actors: list[Any] = []
        while _idle_actors:
            options, actor = _idle_actors.pop()
            if options == self._options and len(actors) < number:
                actors.append(actor)
            else:
                self._ray.kill(actor)  # It would keep its GPU, and its weights on it.
        kind, environment = self._ray.remote(**self._options)(Worker), worker_environment(self._config.executor)
        actors += [kind.remote(environment) for _ in range(number - len(actors))]
        workers = [_WorkerHandle(next(self._numbers), actor) for actor in actors]
        build = self._plan.recipe.build
        begun = [worker.actor.begin.remote(self._config, build, self._shared, worker.number) for worker in workers]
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
        for worker, process in zip(workers, processes, strict=True):
            logger.info("Ray worker %d is process %d.", worker.number, process)
        return workers


def _local_models(plan: Plan) -> list[LocalModel]:
    return [model for model in map(plan.config.model_named, plan.sources) if isinstance(model, LocalModel)]


def _worker_config(config: RunConfig, models: Models, workers: int) -> RunConfig:
    """Workers use the revision and precision that run.json records, and share each provider's limits."""
    changes = {}
    for role, model in models.by_role.items():
        name = source_of(role, config)
        own = config.model_named(name)
        if isinstance(own, LocalModel):
            changes |= {f"{name}.{key}": model.identity[key] for key in ("revision", "dtype")}
        else:
            changes[f"{name}.rpm"] = own.rpm and own.rpm / workers
            changes[f"{name}.max_in_flight"] = own.max_in_flight and max(1, own.max_in_flight // workers)
    return config.changed(changes)
