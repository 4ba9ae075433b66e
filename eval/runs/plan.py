"""A run before it starts: its program, questions, folder and what is left to answer."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from backends.identity import hashed_fields
from backends.imaging.images import View
from backends.roles import Models, source_of
from eval.config import EveryConfig, RunConfig
from eval.loaders.datasets import Dataset, default_split, load_dataset
from eval.records import Program, Question, Recipe, Settings, fingerprint, flattened
from eval.runs.resuming import unanswered
from eval.runs.store import RunFolder

_DECIDING = (
    "name",
    "api_base",
    "dtype",
    "context",
    "processor",
    "seed",
    "params",
    "max_tokens",
    "shortlist",
    "field_by_field",
)
"""The settings of a model that can change its replies. They are hashed as typed, and later ones as `additions`."""


@dataclass
class Plan:
    config: RunConfig
    recipe: Recipe
    in_sweep: bool = False
    suffix: str = ""
    """Sets its folder apart from those of `siblings`."""
    siblings: tuple[Path, ...] = ()
    """The folders of the sweep's other runs that give the same answers, and only sample or score them otherwise."""

    def __post_init__(self) -> None:
        self.config = EveryConfig.of(self.config)

    @property
    def settings(self) -> Settings:
        return self.config.resolved

    @cached_property
    def program(self) -> Program:
        return self.recipe.build()

    @cached_property
    def view(self) -> View:
        return self.config.image

    @cached_property
    def dataset(self) -> Dataset:
        return load_dataset(self.settings["dataset"], self.config.limit, self.config.seed)

    @property
    def sources(self) -> list[str]:
        """Of `model` and `llm`, those that the method uses."""
        return sorted({source_of(role, self.config) for role in self.program.roles()}, reverse=True)

    @property
    def labels(self) -> dict[str, Any]:
        """What tables and MLflow call the run's parts."""
        dataset = self.config.dataset
        name = Path(str(dataset.path)).stem if dataset.name == "file" else dataset.name
        further = {"shuffled": dataset.shuffle_options, "cases": self.recipe.cases, "repeat": self.config.repeat}
        return {
            "method": self.recipe.label or self.config.choices["method"],
            "prompts": self.recipe.variant,
            **{name: self._model_label(name) if name in self.sources else None for name in ("model", "llm")},
            "dataset": name if dataset.language == "en" else f"{name}_{dataset.language}",
            "split": dataset.split or default_split(dataset.name, dataset.language),
            "swapped": dataset.swap_images,
            **{key: value for key, value in further.items() if value},
        }

    @cached_property
    def folder(self) -> RunFolder:
        out = self.config.out
        if out and not self.in_sweep:
            return RunFolder(str(out))
        models = {
            name: {key: self.settings[name].get(key) for key in _DECIDING} | self.config.model_named(name).additions()
            for name in self.sources
        }
        pinned = [self.settings[name].get("revision") for name in self.sources]
        digest = fingerprint([self._inputs(), models, pinned])[:8]

        def named(labels: dict[str, Any]) -> RunFolder:
            parts = [labels[key] for key in ("dataset", "method", "prompts", "model", "llm")]
            parts += [key for key in ("swapped", "shuffled") if labels.get(key)]
            parts += [self.config.repeat and f"repeat{self.config.repeat}", digest, self.suffix]
            name = "-".join(re.sub(r"[^\w.]+", "_", part)[:40] for part in parts if part)
            return RunFolder(Path(str(out or "runs")) / name)

        # Release 0fb4577 named a run with `method._target_=` after the method that this overrode.
        former = named({**self.labels, "method": self.config.choices["method"]})
        return former if former.exists else named(self.labels)

    def identity(self, models: Models) -> dict[str, Any]:
        """All that decides the answers. A run cannot be resumed under another."""
        return {
            **self._inputs(),
            **({"code": self.recipe.code} if self.recipe.code else {}),
            **{source_of(role, self.config): model.identity for role, model in models.by_role.items()},
        }

    def pending(self) -> list[Question]:
        """The questions with no answer yet, or with a failed one."""
        return unanswered(self.folder, self.dataset.questions)

    def _inputs(self) -> dict[str, Any]:
        later = {"repeat": self.config.repeat, "shuffle_options": self.config.dataset.shuffle_options}
        return {
            "method": self.recipe.options,
            "prompts": {stage: fingerprint(prompt) for stage, prompt in self.recipe.prompts.items()},
            "dataset": {"questions": self.dataset.fingerprint, "swap_images": self.config.dataset.swap_images},
            "image": hashed_fields(self.view, ("window", "frame", "max_side")),
            "seed": self.config.seed,
            **{name: value for name, value in later.items() if value},
            **self.recipe.depends,
        }

    def _model_label(self, setting: str) -> str:
        choice = str(self.config.choices[setting])
        return Path(str(self.config.model_named(setting).name)).name if choice in ("hf", "api") else choice


def set_apart(plans: Sequence[Plan]) -> list[Plan]:
    """A folder for each run of a sweep. Runs that differ in `limit` or `judge` would otherwise share one.

    The last of such runs keeps the folder that it has outside the sweep.
    """
    sharing: dict[Path, list[int]] = defaultdict(list)
    for number, plan in enumerate(plans):
        sharing[plan.folder.path].append(number)
    apart = list(plans)
    for numbers in (numbers for numbers in sharing.values() if len(numbers) > 1):
        settings = [flattened(plans[number].settings) for number in numbers]
        differing = [key for key in settings[-1] if len({repr(own.get(key)) for own in settings}) > 1]
        chosen = [key.removeprefix("choices.") for key in differing if key.startswith("choices.")]
        keys = [key for key in differing if key.partition(".")[0] not in chosen]
        suffixes = ["_".join(f"{key.rpartition('.')[2]}_{own.get(key)}" for key in keys) for own in settings]
        if len({re.sub(r"\W+", "_", suffix[:40]).lower() for suffix in suffixes}) < len(suffixes):
            suffixes = [f"{place}_{suffix}" for place, suffix in enumerate(suffixes, 1)]
        for number, suffix in zip(numbers, [*suffixes[:-1], ""], strict=True):
            apart[number] = replace(plans[number], suffix=suffix)
        paths = [apart[number].folder.path for number in numbers]
        for number, path in zip(numbers, paths, strict=True):
            apart[number].siblings = tuple(other for other in paths if other != path)
    return apart
