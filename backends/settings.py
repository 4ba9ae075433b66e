"""The `model`, `llm` and `judge` settings as types: an engine's own, and those of the adapter before it."""

from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, with_config

from backends.budget import Budget
from backends.identity import hashed_fields
from backends.local.settings import LocalSettings
from backends.routed.settings import RoutedSettings
from backends.validation import Amount, Count, Name, Switch, Whole

if TYPE_CHECKING:
    from backends.cache import ReplyCache
    from backends.engine import Engine

Part = TypeVar("Part")


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True, kw_only=True)
class AdapterSettings:
    """The arguments of `PlainAdapter`."""

    max_tokens: dict[str, Count | None] | None = field(default_factory=dict)
    field_by_field: Switch = False
    shortlist: Amount | None = None
    temperature: Amount = 0.0
    max_images: Count | None = None
    stop_after: Count | None = None

    def additions(self) -> dict[str, Any]:
        """See `backends.identity`."""
        return hashed_fields(part_of(self, AdapterSettings), never=("max_tokens", "field_by_field", "shortlist"))


@dataclass(frozen=True, kw_only=True)
class LocalModel(AdapterSettings, LocalSettings):
    backend: Literal["local"]
    name: Name | None = None  # type: ignore[assignment]  # A model that is not used needs none.
    reads_rationale: Switch = False

    def additions(self) -> dict[str, Any]:
        return super().additions() | part_of(self, LocalSettings).additions()

    def open(self, setting: str, cache: "ReplyCache | None", budget: Budget) -> "Engine":
        from backends.local.engine import LocalEngine

        return LocalEngine(part_of(self, LocalSettings), cache, budget)


@dataclass(frozen=True, kw_only=True)
class RoutedModel(AdapterSettings, RoutedSettings):
    backend: Literal["routed"]
    name: Name | None = None  # type: ignore[assignment]
    reads_rationale: Switch = False

    def additions(self) -> dict[str, Any]:
        return super().additions() | part_of(self, RoutedSettings).additions()

    def open(self, setting: str, cache: "ReplyCache | None", budget: Budget) -> "Engine":
        from backends.routed.servers import open_routed

        return open_routed(part_of(self, RoutedSettings, setting=setting), cache, budget)


@dataclass(frozen=True)
class SameModel:
    """`llm=same`."""

    backend: Literal["same"]
    name: None = None


ModelConfig = Annotated[LocalModel | RoutedModel, Field(discriminator="backend")]
LlmConfig = Annotated[LocalModel | RoutedModel | SameModel, Field(discriminator="backend")]


class ModelSettings(BaseModel, frozen=True):
    """The settings that choose a command's models, and bound what they may be sent and may cost."""

    model: ModelConfig
    llm: LlmConfig
    cache: Switch
    max_calls: Whole | None
    max_cost: Amount | None
    local_only: Switch
    seed: Whole = 0
    repeat: Whole = 0

    def model_named(self, setting: str) -> LocalModel | RoutedModel:
        """The model of a setting that `backends.roles.source_of` gave."""
        config: LocalModel | RoutedModel = getattr(self, setting)
        return config

    def budget(self) -> Budget:
        return Budget(self.max_calls, self.max_cost)


def part_of(config: Any, kind: type[Part], **changes: Any) -> Part:
    """The fields that `config` inherits from the dataclass `kind`."""
    return kind(**{own.name: getattr(config, own.name) for own in fields(kind)} | changes)  # type: ignore[arg-type]
