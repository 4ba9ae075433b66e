"""Narrows an optimiser to some of a method's stages. The stages before them are then answered from the cache."""

from collections.abc import Sequence
from typing import Any

import dspy

from backends.errors import UserError
from programs.method import Method
from programs.stage import Stage


def wanted_stages(program: Method, setting: str | Sequence[str] | None) -> list[str]:
    """The stages that `optimizer.stages` names. By default all, the last first, as it bears most on the score."""
    known = list(program.stages())
    wanted = [setting] if isinstance(setting, str) else list(setting or reversed(known))
    if unknown := [name for name in wanted if name not in known]:
        raise UserError(f"optimizer.stages names {unknown[0]}, but this method's stages are: {', '.join(known)}.")
    return wanted


class Focus(dspy.Module):
    """Runs the whole program, and lists only the wanted stages as its predictors."""

    def __init__(self, program: Method, stages: str | Sequence[str] | None) -> None:
        super().__init__()
        self.program = program
        self.wanted = wanted_stages(program, stages)

    def forward(self, **inputs: Any) -> Any:
        return self.program(**inputs)

    def named_predictors(self) -> list[tuple[str, Stage]]:
        return [(name, stage) for name, stage in super().named_predictors() if stage.name in self.wanted]

    def applied_to(self, original: Method) -> Method:
        """A copy of `original` with these stages' prompts. In its own copy, an optimiser clears every stage's demos."""
        program: Method = original.deepcopy()
        for tuned in self.predictors():
            stage = program.stages()[tuned.name]
            stage.signature, stage.demos = tuned.signature, tuned.demos
        return program
