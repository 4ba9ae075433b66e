"""The settings of a compilation. conf/optimize.yaml and conf/optimizer explain each."""

from typing import ClassVar, Literal

from pydantic import BaseModel

from backends.settings import LlmConfig
from backends.validation import Amount, Count, Name, Positive, Whole
from eval.config import RunConfig


class OptimizerConfig(BaseModel, frozen=True):
    name: Literal["gepa", "mipro", "bootstrap"]
    budget: Count
    minibatch: Count = 3
    candidates: Count = 4
    demos: Whole = 0
    threshold: Amount = 0.5
    metric: Name | None
    stages: list[str] | str | None


class OptimizeConfig(RunConfig, frozen=True):
    yaml: ClassVar[str] = "optimize"

    optimizer: OptimizerConfig
    reflection: LlmConfig | None = None
    reflection_tokens: Count
    choose_share: Positive
