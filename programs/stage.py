"""One signature, called on one model role."""

import copy
from collections.abc import Mapping
from typing import Any, Self

import dspy

from backends.roles import MLLM, model_for
from programs.asked import Asked

_NEVER_SHORTENED = ("question", "task", "specialist", "specialists", "options")


class Stage(dspy.Predict):
    """A predictor that holds a role and no model, so that programs copy, save and compile.

    Args:
        name: The name in steps, prompt variants and token limits.
        signature: What goes in and what comes out.
        role: `llm` or `mllm`.
        times: The fewest and most calls that a question makes to this stage. None means no cap.
        leads: For small local models, words that open an output, by the output's name.
        sees_options: Whether a question's options come with it. A stage that only describes is not swayed by them.
        concludes: Whether its `answer` to the question can be the method's. Such a stage chooses an option.
    """

    sees_options = concludes = True

    def __init__(
        self,
        name: str,
        signature: type[dspy.Signature],
        role: str,
        times: tuple[int, int | None] = (1, 1),
        leads: Mapping[str, str] | None = None,
        *,
        sees_options: bool = True,
        concludes: bool = True,
    ) -> None:
        super().__init__(signature)
        self.name = name
        self.role = role
        self.times = times
        self.leads = dict(leads or {})
        self.sees_options = sees_options
        self.concludes = concludes

    def seeing(self) -> Self:
        """A copy for a call that turns out to hold an image."""
        stage = copy.copy(self)
        stage.role = MLLM
        return stage

    def forward(self, **inputs: Any) -> dspy.Prediction:
        if (stand_ins := dspy.settings.get("stand_ins")) is not None:
            return stand_ins.ask(self, inputs)  # Inside a user's own method: see programs.custom.method.
        labels = {"stage": self.name, "role": self.role, "leads": self.leads, "keep_whole": _NEVER_SHORTENED}
        inputs["config"] = {**labels, **self._put_question(inputs), **inputs.get("config", {})}
        with model_for(self.role).active():
            return super().forward(**inputs)

    def _put_question(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """Add the options to the input that holds the main question. Returns what the adapter must know of it."""
        asked = Asked.now()
        holders = [name for name, text in inputs.items() if isinstance(text, str) and asked.question in text]
        # A user's predictor may take the question under any name.
        holder = "question" if "question" in holders else holders[0] if holders and "describe" in self.config else None
        if holder is None or not asked.question:
            return {}
        answer = self.signature.output_fields.get("answer")
        final = self.concludes and answer is not None and answer.annotation is str
        if not (asked.options and self.sees_options):
            return {"final": final}
        if "options" not in inputs:
            inputs[holder] = asked.with_options(inputs[holder], final)
        return {"final": final, "choices": asked.options if final else None, "bare_question": asked.question}
