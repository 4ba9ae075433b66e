"""A run before it starts: its program, questions, folder and what is left to answer."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from backends.imaging.view import View
from backends.roles import Models, source_of
from eval.config import RunConfig
from eval.loaders.datasets import Dataset, default_split, load_dataset
from eval.records import Question, flattened
from eval.runs.identity import folder_hash, identity_of
from eval.runs.overlap import HeldOut, hold_out
from eval.runs.recipe import Program, Recipe
from eval.runs.resuming import unanswered
from eval.runs.store import RunFolder


@dataclass
class Plan:
    config: RunConfig
    recipe: Recipe
    in_sweep: bool = False
    samples: dict[str, Dataset] = field(default_factory=dict)
    """Shared by the plans of a sweep, so that each dataset is read once."""
    suffix: str = ""
    """Sets its folder apart from those of `siblings`."""
    siblings: tuple[Path, ...] = ()
    """The folders of the sweep's other runs that give the same answers, and only sample or score them otherwise."""

    @cached_property
    def program(self) -> Program:
        return self.recipe.build()

    @cached_property
    def effective(self) -> RunConfig:
        """`config`, without the survey for a run that began before it, and for the demo, which asks about one frame."""
        if any(word.startswith("image.survey=") for word in self.config.overrides):
            return self.config
        is_old = self.folder.exists and self.folder.manifest.get("before_survey")
        is_demo = self.config.dataset.name == "demo"
        return self.config.changed({"image.survey": False}) if is_old or is_demo else self.config

    @property
    def view(self) -> View:
        return self.effective.image

    @cached_property
    def sample(self) -> Dataset:
        settings = self.config.dataset, self.config.limit, self.config.seed
        if (key := repr(settings)) not in self.samples:
            self.samples[key] = load_dataset(*settings)
        return self.samples[key]

    @cached_property
    def held_out(self) -> HeldOut:
        config, sample = self.config, self.sample
        return hold_out(self.recipe.tuned_on, sample.questions, config.image, config.keep_tuned_on, sample.own_paths)

    @cached_property
    def dataset(self) -> Dataset:
        """The sample, without what the prompts were tuned on."""
        return replace(self.sample, questions=self.held_out.questions, notes=[*self.sample.notes, *self.held_out.notes])

    @property
    def sources(self) -> list[str]:
        """Of `model` and `llm`, those that the method uses."""
        return sorted({source_of(role, self.config) for role in self.program.roles()}, reverse=True)

    @property
    def is_sampled(self) -> bool:
        """Methods that vote have a temperature of their own."""
        by_models = any(self.config.model_named(name).temperature for name in self.sources)
        return by_models or self.recipe.options.get("temperature", 0) != 0

    @property
    def labels(self) -> dict[str, Any]:
        """What tables and MLflow call the run's parts."""
        dataset = self.config.dataset
        name = dataset.name if dataset.is_public else Path(str(dataset.path)).stem
        further = {
            "shuffled": dataset.shuffle_options,
            "cases": self.recipe.cases,
            "repeat": self.config.repeat,
            "tuned": self.recipe.tuned_on.tuning.get("optimizer"),
        }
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
        digest = folder_hash(self.config, self.recipe, self.dataset.fingerprint, self.sources)

        def named(labels: dict[str, Any]) -> RunFolder:
            parts = [labels[key] for key in ("dataset", "method", "prompts", "model", "llm")]
            parts += [key for key in ("swapped", "shuffled") if labels.get(key)]
            parts += [self.config.repeat and f"repeat{self.config.repeat}", digest, self.suffix]
            name = "-".join(re.sub(r"[^\w.]+", "_", part)[:40] for part in parts if part)
            return RunFolder(Path(str(out or "runs")) / name)

        # A stored run with `method._target_=` may be named after the method that this overrode.
        former = named({**self.labels, "method": self.config.choices["method"]})
        return former if former.exists else named(self.labels)

    def identity(self, models: Models) -> dict[str, Any]:
        return identity_of(self.effective, self.recipe, self.dataset.fingerprint, models)

    def pending(self) -> list[Question]:
        """The questions with no answer yet, or with a failed one."""
        return unanswered(self.folder, self.dataset.questions)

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
        settings = [flattened(plans[number].config.resolved) for number in numbers]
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
