"""A command's settings as types. The files in conf/ explain each, and hold the defaults that users get.

A default here serves the commands that lack the setting, and settings that were stored before it existed.
"""

from collections.abc import Mapping
from dataclasses import fields
from typing import Annotated, Any, Literal, Self, get_args, get_origin, get_type_hints

from pydantic import BaseModel, PlainValidator

from backends.errors import UserError
from backends.imaging.images import View
from backends.settings import LlmConfig, LocalModel, ModelConfig, RoutedModel
from backends.validation import VERBATIM, Amount, Count, Name, Positive, Switch, Text, Whole, parse
from eval.grading.settings import JudgeConfig
from eval.loaders.settings import Columns, DatasetConfig
from eval.tracking.settings import TrackingConfig


def _view(settings: Mapping[str, Any]) -> View:
    """A view checks itself, and keeps its values as typed, since they are hashed."""
    if unknown := set(settings) - {own.name for own in fields(View)}:
        raise UserError(f"There is no setting image.{min(unknown)}. See --help.")
    return View(**settings)


class ExecutorConfig(BaseModel, frozen=True, extra="allow"):
    name: Literal["local", "ray"] = "local"
    address: str | None = None
    workers: Count = 1
    cpus: Amount | None = None
    gpus: Amount | None = None


class OptimizerConfig(BaseModel, frozen=True, extra="allow"):
    name: Literal["gepa", "mipro", "bootstrap"]
    budget: Count
    minibatch: Count | None = None
    candidates: Count | None = None
    demos: Whole | None = None
    threshold: Amount | None = None
    stages: list[str] | str | None = None


class CasesConfig(BaseModel, frozen=True, extra="forbid"):
    path: Text | None = None
    split: Name | None = None
    images: Text | None = None
    sheet: Text | None = None
    encoding: Name | None = None
    columns: Columns = {}
    image_encoder: Text = "facebook/dinov2-small"
    text_encoder: Text = "sentence-transformers/all-MiniLM-L6-v2"


class Config(BaseModel, frozen=True, extra="allow"):
    choices: dict[str, str | None]
    """The option that was chosen in each group, such as `model`."""
    model: ModelConfig
    llm: LlmConfig
    judge: JudgeConfig
    method: dict[str, Any]
    """`_target_`, and its arguments, which are checked against its own annotations."""
    prompts: dict[str, Any]
    specialists: list[Name] | Name | None
    add_specialists: list[Text] | Text | None
    image: Annotated[View, PlainValidator(_view)]
    cases: CasesConfig = CasesConfig()
    concurrency: Count
    cache: Switch
    max_calls: Whole | None
    max_cost: Amount | None
    local_only: Switch
    tracking: TrackingConfig
    keep_out: list[Name] | Name | None = None
    out: Text | None = None

    dataset: DatasetConfig = DatasetConfig(name="demo")
    limit: Count | None = None
    seed: Whole = 0
    repeat: Whole = 0
    executor: ExecutorConfig = ExecutorConfig()
    dry_run: Switch = False
    # programs.ask
    context: Text | None = ""
    # eval.score
    name: Text | None = None
    columns: Columns = {}
    sheet: Text | None = None
    encoding: Text | None = None
    cluster: Text | None = None
    # programs.bench
    baseline_limit: Whole = 0
    padded: list[Count] = []
    padded_limit: Count | None = None
    whole: Switch = False
    bare: Switch = False
    latency: Amount | None = None
    repeat_to: Count | None = None
    # optimize.run
    optimizer: OptimizerConfig | None = None
    reflection: LlmConfig | None = None
    reflection_tokens: Count = 400
    choose_share: Positive = 0.5

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        """Raises UserError, naming the first setting that is wrong."""
        return parse(cls, dict(settings))

    def model_named(self, setting: str) -> LocalModel | RoutedModel:
        """The model of a setting that `backends.roles.source_of` gave."""
        config: LocalModel | RoutedModel = getattr(self, setting)
        return config


def is_verbatim(key: str) -> bool:
    """Whether the dotted setting is of the type `Text`."""
    return key == "prompts.path" or _holds_text(Config, key.split("."))


def _holds_text(kind: Any, path: list[str]) -> bool:
    if kind is VERBATIM:
        return not path
    if get_origin(kind) is dict:
        return _holds_text(get_args(kind)[1], path[1:])
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        if not path or path[0] not in kind.model_fields:
            return False
        return _holds_text(get_type_hints(kind, include_extras=True)[path[0]], path[1:])
    return any(_holds_text(member, path) for member in get_args(kind))
