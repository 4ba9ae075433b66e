"""One signature, called on one model role."""

from collections.abc import Mapping
from typing import Any

import dspy

from backends.roles import model_for

_NEVER_SHORTENED = ("question", "task", "specialist", "specialists")


class Stage(dspy.Predict):
    """A predictor that holds a role and no model, so that programs copy, save and compile.

    Args:
        name: The name in steps, prompt variants and token limits.
        signature: What goes in and what comes out.
        role: `llm` or `mllm`.
        times: The fewest and most calls that a question makes to this stage. None means no cap.
        leads: For small local models, words that open an output, by the output's name.
    """

    def __init__(
        self,
        name: str,
        signature: type[dspy.Signature],
        role: str,
        times: tuple[int, int | None] = (1, 1),
        leads: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(signature)
        self.name = name
        self.role = role
        self.times = times
        self.leads = dict(leads or {})

    def forward(self, **inputs: Any) -> dspy.Prediction:
        labels = {"stage": self.name, "role": self.role, "leads": self.leads, "keep_whole": _NEVER_SHORTENED}
        inputs["config"] = {**labels, **inputs.get("config", {})}
        with model_for(self.role).active():
            return super().forward(**inputs)
