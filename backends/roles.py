"""Models by role. A predictor names a role, and the context says which model plays it."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, fields
from typing import Any, Self

import dspy

from backends.budget import Budget
from backends.cache import ReplyCache
from backends.engine import Engine
from backends.errors import UserError
from backends.identity import hashed_fields
from backends.prompting.adapter import PlainAdapter
from backends.prompting.sampling import Draw
from backends.settings import AdapterSettings, LocalModel, ModelSettings, RoutedModel, part_of

LLM = "llm"
MLLM = "mllm"
_ADAPTER_SETTINGS = ("max_tokens", "field_by_field", "shortlist")


@dataclass(frozen=True)
class Model:
    """A DSPy LM with the adapter that goes with it."""

    lm: dspy.LM
    adapter: PlainAdapter

    @classmethod
    def of(cls, engine: Engine, adapter: PlainAdapter | None = None) -> Self:
        lm = dspy.LM("mccot/model", engine=engine, model_type="chat", cache=False, num_retries=0)
        lm.model = engine.name
        return cls(lm, adapter or PlainAdapter())

    @property
    def engine(self) -> Engine:
        engine: Engine = self.lm.engine
        return engine

    @property
    def identity(self) -> dict[str, Any]:
        """All that decides this model's replies."""
        adapting = AdapterSettings(**{own.name: getattr(self.adapter, own.name) for own in fields(AdapterSettings)})
        return self.engine.identity | hashed_fields(adapting, _ADAPTER_SETTINGS)

    def active(self) -> AbstractContextManager[None]:
        """Make this the model of plain DSPy predictors. DSPy's history is off, as it would keep every image."""
        context: AbstractContextManager[None] = dspy.context(lm=self.lm, adapter=self.adapter, disable_history=True)
        return context


def open_model(setting: str, config: LocalModel | RoutedModel, cache: ReplyCache | None, budget: Budget) -> Model:
    """The model that a `model`, `llm` or `judge` config describes. No weights are loaded yet."""
    adapter = PlainAdapter(**vars(part_of(config, AdapterSettings)))
    if not config.name:
        raise UserError(f"Name the model to use: {setting}.name=...")
    return Model.of(config.open(setting, cache, budget), adapter)


class Models:
    """The models of a run, by role. Copies of a program share them, and a saved program leaves them behind."""

    def __init__(self, by_role: Mapping[str, Model]) -> None:
        self.by_role = dict(by_role)
        self._ended = False

    @classmethod
    def open(cls, settings: ModelSettings, roles: Iterable[str], budget: Budget) -> Self:
        """Open the models of `roles` only."""
        cache = ReplyCache() if settings.cache else None
        sources = {role: source_of(role, settings) for role in sorted(roles)}
        opened = {name: open_model(name, settings.model_named(name), cache, budget) for name in set(sources.values())}
        for model in opened.values():
            model.adapter.draw = Draw(settings.seed, settings.repeat)
        return cls({role: opened[name] for role, name in sources.items()})

    def active(self) -> AbstractContextManager[None]:
        context: AbstractContextManager[None] = dspy.context(models=self)
        return context

    def stop(self, reason: str) -> None:
        """For good."""
        self._ended = True
        for model in self.by_role.values():
            model.engine.stop(reason)

    def restart(self) -> None:
        """Give the engines that gave up by themselves another try."""
        for model in self.by_role.values():
            if model.engine.stopped and not self._ended:
                model.engine.restart()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Models, ({},)


def source_of(role: str, settings: ModelSettings) -> str:
    """The setting that supplies a role's model. `llm=same` borrows the vision model."""
    return "model" if role == MLLM or settings.llm.backend == "same" else "llm"


def model_for(role: str) -> Model:
    models: Models | None = dspy.settings.get("models")
    if models is None or role not in models.by_role:
        raise UserError(f"No model plays the role {role}. Build the program with programs.build.load().")
    return models.by_role[role]
