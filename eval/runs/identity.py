"""What decides a run's answers. Its default folder is named after that, and it resumes under nothing else."""

from collections.abc import Sequence
from typing import Any

from backends.identity import hashed_fields
from backends.roles import Models, source_of
from eval.config import RunConfig
from eval.records import fingerprint
from eval.runs.recipe import Recipe

_HASHED_AS_TYPED = (
    *("name", "api_base", "dtype", "context", "processor", "seed", "params"),
    *("max_tokens", "shortlist", "field_by_field"),
)
"""Settings of a model that can change its replies. Its `additions` bring the others."""


def inputs(config: RunConfig, recipe: Recipe, questions: str) -> dict[str, Any]:
    """All but the models. `questions` is their fingerprint."""
    unless_default = {"repeat": config.repeat, "shuffle_options": config.dataset.shuffle_options}
    return {
        "method": recipe.options,
        "prompts": {stage: fingerprint(prompt) for stage, prompt in recipe.prompts.items()},
        "dataset": {"questions": questions, "swap_images": config.dataset.swap_images},
        "image": hashed_fields(config.image, ("window", "frame", "max_side")),
        "seed": config.seed,
        **{name: value for name, value in unless_default.items() if value},
        **recipe.depends,
    }


def folder_hash(config: RunConfig, recipe: Recipe, questions: str, sources: Sequence[str]) -> str:
    """From the settings alone, so that a folder is found before any model is opened."""
    typed = {name: config.resolved[name] for name in sources}
    models = {
        name: {key: own.get(key) for key in _HASHED_AS_TYPED} | config.model_named(name).additions()
        for name, own in typed.items()
    }
    return fingerprint([inputs(config, recipe, questions), models, [own.get("revision") for own in typed.values()]])[:8]


def identity_of(config: RunConfig, recipe: Recipe, questions: str, models: Models) -> dict[str, Any]:
    """With what the opened models say of themselves, and the code of a user's method."""
    return {
        **inputs(config, recipe, questions),
        **({"code": recipe.code} if recipe.code else {}),
        **{source_of(role, config): model.identity for role, model in models.by_role.items()},
    }
