"""A run before it starts: its program, questions, folder and what is left to answer."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from backends.errors import UserError
from backends.identity import hashed_fields
from backends.imaging.images import View
from backends.roles import Models, source_of
from eval.config import Config
from eval.loaders.datasets import Dataset, load_dataset
from eval.records import Program, Question, Recipe, Settings, fingerprint
from eval.runs.runner import file_digest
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
    settings: Settings
    recipe: Recipe
    in_sweep: bool = False

    @cached_property
    def config(self) -> Config:
        return Config.of(self.settings)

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
        return sorted({source_of(role, self.settings) for role in self.program.roles()}, reverse=True)

    @property
    def labels(self) -> dict[str, Any]:
        """What tables and MLflow call the run's parts."""
        dataset = self.config.dataset
        own_file = dataset.name == "file"
        return {
            "method": self.config.choices["method"],
            "prompts": self.recipe.variant,
            **{name: self._model_label(name) if name in self.sources else None for name in ("model", "llm")},
            "dataset": Path(str(dataset.path)).stem if own_file else dataset.name,
            "split": dataset.split or (None if dataset.name in ("file", "demo") else "paper"),
            "swapped": dataset.swap_images,
        }

    @cached_property
    def folder(self) -> RunFolder:
        out = self.config.out
        if out and not self.in_sweep:
            return RunFolder(str(out))
        labels = self.labels
        parts = [labels[key] for key in ("dataset", "method", "prompts", "model", "llm")] + ["swapped"] * labels[
            "swapped"
        ]
        name = "-".join(re.sub(r"[^\w.]+", "_", part)[:40] for part in parts if part)
        models = {
            name: {key: self.settings[name].get(key) for key in _DECIDING} | self.config.model_named(name).additions()
            for name in self.sources
        }
        pinned = [self.settings[name].get("revision") for name in self.sources]
        return RunFolder(Path(str(out or "runs")) / f"{name}-{fingerprint([self._inputs(), models, pinned])[:8]}")

    def identity(self, models: Models) -> dict[str, Any]:
        """All that decides the answers. A run cannot be resumed under another."""
        return {
            **self._inputs(),
            **{source_of(role, self.settings): model.identity for role, model in models.by_role.items()},
        }

    def pending(self) -> list[Question]:
        """The questions with no answer yet, or with a failed one."""
        last = {
            result["id"]: (result["error"], (result["scan"] or {}).get("file_sha256"))
            for _, result in self.folder.answers.entries()
        }
        done = {id_: digest for id_, (error, digest) in last.items() if not error}
        seen = {(question.path, done[question.id]) for question in self.dataset.questions if question.id in done}
        if changed := sorted(path for path, digest in seen if Path(path).is_file() and file_digest(path) != digest):
            raise UserError(
                f"{self.folder.path} cannot be resumed, because these images changed: {', '.join(changed[:5])}. "
                "Restore them, or choose another folder with out=."
            )
        return [question for question in self.dataset.questions if question.id not in done]

    def _inputs(self) -> dict[str, Any]:
        return {
            "method": self.recipe.options,
            "prompts": {stage: fingerprint(prompt) for stage, prompt in self.recipe.prompts.items()},
            "dataset": {"questions": self.dataset.fingerprint, "swap_images": self.config.dataset.swap_images},
            "image": hashed_fields(self.view, ("window", "frame", "max_side")),
            "seed": self.config.seed,
        }

    def _model_label(self, setting: str) -> str:
        choice = str(self.config.choices[setting])
        return Path(str(self.config.model_named(setting).name)).name if choice in ("hf", "api") else choice
