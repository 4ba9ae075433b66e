"""Answers the page's questions by any method, with one set of models for everyone."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TypeVar

from backends.errors import UserError
from backends.imaging.images import View
from backends.roles import LLM, MLLM, Models, source_of
from backends.steps import Step, watching_retries
from eval.analysis.diagnostic.thresholds import Thresholds, open_threshold
from eval.config import Config
from eval.preflight import announce, preflight
from eval.records import Question, Record, Result
from eval.runs.recipe import Program
from eval.runs.runner import answer_one, scan_loader
from eval.settings import CONF, compose
from programs.build import recipe_of
from programs.serving.settings import ServeConfig

Kind = TypeVar("Kind", bound=Config)

_OWN_SETTINGS = ("host", "port", "threshold", "method")


@dataclass(frozen=True)
class Prepared:
    config: Config
    program: Program
    threshold: Thresholds | None


@dataclass
class Attempt:
    """One method's work on a question, so far."""

    method: str
    prepared: Prepared
    view: View
    steps: list[Step] = field(default_factory=list)
    retry: int = 0
    """The number of the try that has just failed, in the call under way."""
    stopped: bool = False
    result: Result | None = None
    ending: Record = field(default_factory=dict)
    """What the page is told of the result, which is worked out once."""

    def note(self, step: Step | None = None, retry: int = 0) -> None:
        self.retry = retry
        self.steps += [step] if step else []
        if self.stopped:
            raise UserError("It was stopped.")


class Service:
    def __init__(self, config: ServeConfig, words: Sequence[str]) -> None:
        self.config, self._words, self.method = config, list(words), str(config.choices["method"])
        self._prepared, self._composing = cache(self._prepare), threading.Lock()
        self._prepared(self.method)
        # Any method may be chosen, so both roles count, whichever the first one uses.
        self._sources = [source_of(role, config) for role in (MLLM, LLM)]
        announce(config, self._sources)
        self.budget = config.budget()
        self.models = Models.open(config, (MLLM, LLM), self.budget)
        vision, text = (Path(self.models.by_role[role].engine.identity["name"]).name for role in (MLLM, LLM))
        self.names = f"Vision model: {vision}. Text model: {text}."
        self.destinations = self._destinations()

    @property
    def methods(self) -> list[str]:
        """The one from the settings comes first."""
        shipped = sorted(file.stem for file in (CONF / "method").glob("*.yaml"))
        has_cases = self.config.cases.path or self.config.cases.split
        usable = [name for name in shipped if has_cases or not name.endswith("_cases")]
        return list(dict.fromkeys([self.method, "mccot", "direct", *usable]))

    def load(self) -> None:
        """The first method's weights, so that nobody waits for them. Others load when they are first needed."""
        for role in sorted(self._prepared(self.method).program.roles()):
            self.models.by_role[role].engine.load()

    def words(self, method: str) -> list[str]:
        """The server's settings that a run takes too. `method.rounds=` belongs to the method that was named with it."""
        if method not in self.methods:
            raise UserError(f"There is no method {method}.")

        def holds(key: str) -> bool:
            return key not in _OWN_SETTINGS and (method == self.method or not key.startswith("method."))

        return [f"method={method}", *(word for word in self._words if holds(word.lstrip("+~").partition("=")[0]))]

    def compose(self, kind: type[Kind], words: Sequence[str]) -> Kind:
        with self._composing:  # Hydra has one state for the process.
            return compose(kind, words)

    def start(self, methods: Sequence[str], question: Question, view: View) -> list[Attempt]:
        """Each fills in a thread of its own. Once it is stopped, no further call or try is made."""
        attempts = [Attempt(method, self._prepared(method), view) for method in dict.fromkeys(methods)]
        scans = scan_loader(view)
        self.models.restart()  # Someone else's failure may have had a cause that has passed.

        def work(attempt: Attempt) -> None:
            program = attempt.prepared.program
            with watching_retries(lambda number, _: attempt.note(retry=number)):
                attempt.result = answer_one(program, self.models, question, scans, attempt.note, view)

        for attempt in attempts:
            threading.Thread(target=work, args=(attempt,), daemon=True).start()
        return attempts

    def _prepare(self, method: str) -> Prepared:
        config = self.config if method == self.method else self.compose(ServeConfig, self.words(method))
        return Prepared(config, recipe_of(config).build(), open_threshold(self.config.threshold, config.resolved))

    def _destinations(self) -> str:
        leaving = " ".join(line for _, line in preflight(self.config, self._sources))
        return (
            f"{self.names} {leaving.replace('this machine', 'the server')} Models get "
            "pixels and no DICOM tag, but text burnt into an image goes with it. The server deletes a scan that you "
            f"ask about when you replace it or close the page, and keeps {'the' if self.config.cache else 'no'} "
            "replies about it. It keeps a study's files and answers."
        )
