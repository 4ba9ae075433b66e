"""Answers the page's questions by any method, with one set of models for everyone."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from queue import SimpleQueue

from backends.errors import UserError
from backends.imaging.images import Scan
from backends.roles import LLM, MLLM, Models, source_of
from backends.steps import Step
from eval.config import Config
from eval.preflight import announce, preflight
from eval.records import Question, Result, Settings
from eval.runs.runner import answer_one
from eval.settings import CONF, compose
from programs.build import recipe_of
from programs.method import Method


@dataclass
class Attempt:
    """One method's work on a question, so far."""

    method: str
    settings: Settings
    program: Method
    steps: list[Step] = field(default_factory=list)
    result: Result | None = None


class Service:
    def __init__(self, config: Config, overrides: Sequence[str]) -> None:
        self.config, self._overrides = config, list(overrides)
        self.view, self.method = config.image, str(config.choices["method"])
        self._prepared = cache(self._prepare)
        self._prepared(self.method)
        # Any method may be chosen, so both roles count, whichever the first one uses.
        sources = [source_of(role, config) for role in (MLLM, LLM)]
        announce(config, sources)
        self.destinations = [text for _, text in preflight(config, sources)]
        self.models = Models.open(config, (MLLM, LLM), config.budget())

    @property
    def methods(self) -> list[str]:
        """The one from the settings comes first."""
        shipped = sorted(file.stem for file in (CONF / "method").glob("*.yaml"))
        has_cases = self.config.cases.path or self.config.cases.split
        usable = [name for name in shipped if has_cases or not name.endswith("_cases")]
        return list(dict.fromkeys([self.method, "mccot", "direct", *usable]))

    @property
    def most_images(self) -> int | None:
        """More images than this reach the model joined into one."""
        model = self.models.by_role[MLLM]
        return model.adapter.max_images or model.engine.most_images

    def load(self) -> None:
        """The first method's weights, so that nobody waits for them. Others load when they are first needed."""
        for role in sorted(self._prepared(self.method)[1].roles()):
            self.models.by_role[role].engine.load()

    def answer(
        self, methods: Sequence[str], question: Question, scans: Sequence[Scan], stop: threading.Event
    ) -> Iterator[list[Attempt]]:
        """The attempts at the start, after each stage and as each ends. `stop` ends them after the stage under way."""
        attempts = [Attempt(name, *self._prepared(name)) for name in methods]
        by_path, changes = dict(zip(question.paths, scans, strict=True)), SimpleQueue[bool]()
        self.models.revive()  # Someone else's failure may have had a cause that has passed.

        def work(attempt: Attempt) -> None:
            def watch(step: Step) -> None:
                attempt.steps.append(step)
                changes.put(False)
                if stop.is_set():
                    raise UserError("It was stopped.")

            try:
                attempt.result = answer_one(attempt.program, self.models, question, by_path.__getitem__, watch)
            finally:
                changes.put(True)

        pool = ThreadPoolExecutor(len(attempts))
        for attempt in attempts:
            pool.submit(work, attempt)
        pool.shutdown(wait=False)
        ended = 0
        try:
            yield attempts
            while ended < len(attempts):
                ended += changes.get()
                yield attempts
        finally:
            stop.set()  # If nobody is reading, no further call is paid for.

    def _prepare(self, method: str) -> tuple[Settings, Method]:
        config = self.config
        if method != self.method:
            # `method.threshold=` and the like belong to the method that was named with them.
            shared = [word for word in self._overrides if not word.lstrip("+~").startswith(("method=", "method."))]
            config = compose(type(config), [*shared, f"method={method}"])
        program: Method = recipe_of(config).build()  # type: ignore[assignment]
        return config.resolved, program
