"""The settings of an audit. conf/audit.yaml explains each."""

from typing import ClassVar, Literal

from backends.validation import Name, Switch
from eval.config import RunConfig


class AuditConfig(RunConfig, frozen=True):
    yaml: ClassVar[str] = "audit"

    checks: list[Name] | Name | None
    reword: Literal["rules", "llm"]
    images: Switch
