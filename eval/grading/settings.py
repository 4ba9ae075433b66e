"""The `judge` settings. The files in conf/judge explain each."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from backends.settings import LocalModel, RoutedModel
from backends.validation import Amount, Name


class NoJudge(BaseModel, frozen=True, extra="allow"):
    backend: Literal["none"]


class EntailmentConfig(BaseModel, frozen=True, extra="forbid"):
    backend: Literal["nli"]
    name: Name
    revision: Name | None
    device: str
    dtype: str
    covers: Amount
    follows: Amount


class FunctionConfig(BaseModel, frozen=True):
    backend: Literal["function"]
    name: Name


@dataclass(frozen=True, kw_only=True)
class YesNoConfig(LocalModel):
    backend: Literal["yes_no"]  # type: ignore[assignment]


JudgeConfig = Annotated[
    NoJudge | FunctionConfig | EntailmentConfig | YesNoConfig | LocalModel | RoutedModel, Field(discriminator="backend")
]
