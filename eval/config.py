"""The settings that commands share, as types. The files in conf/ explain each, and hold the defaults."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, PlainValidator

from backends.imaging.images import View
from backends.settings import ModelSettings
from backends.validation import Amount, Count, Name, Switch, Text, parse
from eval.grading.settings import JudgeConfig
from eval.loaders.settings import Columns, DatasetConfig
from eval.tracking.settings import TrackingConfig


class ExecutorConfig(BaseModel, frozen=True):
    name: Literal["local", "ray"] = "local"
    address: str | None = None
    workers: Count = 1
    cpus: Amount | None = None
    gpus: Amount | None = None
    send_burned_in: Switch = False


class CasesConfig(BaseModel, frozen=True):
    path: Text | None = None
    split: Name | None = None
    images: Text | None = None
    sheet: Text | None = None
    encoding: Name | None = None
    columns: Columns = {}
    image_encoder: Text
    text_encoder: Text


class Config(ModelSettings, frozen=True):
    """conf/common.yaml. A command with further settings has a subclass, which names its own file in `yaml`."""

    yaml: ClassVar[str] = "load"

    resolved: dict[str, Any] = Field(repr=False)
    """All settings as they were typed, which is how run.json stores them."""
    overrides: list[str] = Field([], repr=False)
    """The words of the command."""
    choices: dict[str, str | None]
    """The option that was chosen in each group, such as `model`."""
    judge: JudgeConfig
    method: dict[str, Any]
    """`_target_`, and its arguments, which are checked against its own annotations."""
    prompts: dict[str, Any]
    specialists: list[Name] | Name | None
    add_specialists: list[Text] | Text | None
    image: Annotated[View, PlainValidator(lambda settings: View(**settings))]
    """A view checks itself, and keeps its values as typed, since they are hashed."""
    cases: CasesConfig
    confidence: Literal["auto", "samples", "none"]
    confidence_samples: Count
    metrics: Annotated[list[Name], BeforeValidator(lambda names: [names] if isinstance(names, str) else names or [])]
    concurrency: Count
    tracking: TrackingConfig
    share: list[Name] | Name | None
    out: Text | None = None

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        """Raises UserError, naming the first setting that is wrong."""
        return parse(cls, {**settings, "resolved": dict(settings)})

    def changed(self, values: Mapping[str, Any]) -> Self:
        """A copy with other values under these dotted names, as in `{"dataset.split": "train"}`."""
        settings = deepcopy(self.resolved)
        for name, value in values.items():
            *parents, last = name.split(".")
            group = settings
            for parent in parents:
                group = group[parent]
            group[last] = value
        return self.of(settings).model_copy(update={"overrides": self.overrides})


class RunConfig(Config, frozen=True):
    yaml: ClassVar[str] = "run"

    dataset: DatasetConfig
    limit: Count | None
    executor: ExecutorConfig = ExecutorConfig()
    keep_tuned_on: Switch = False
    dry_run: Switch = False
