"""One signature, called on one model role."""

from collections.abc import Mapping
from typing import Any

import dspy

from backends.roles import model_for
from programs.query import Query

_NEVER_SHORTENED = ("question", "task", "specialist", "specialists", "options", "patient_history", "context")
_CHOOSE = "\nAnswer with the letter of one option."


class ForwardingAdapter(dspy.Adapter):
    """An adapter that hands each call on to a stage. A stage that is called under it leaves it in place."""


class Stage(dspy.Predict):
    """A predictor that holds a role and no model, so that programs copy, save and compile.

    Args:
        name: The name in steps, prompt variants and token limits.
        signature: What goes in and what comes out.
        role: `llm` or `mllm`.
        times: The fewest and most calls that a question makes to this stage. None means no cap.
        leads: For small local models, words that open an output, by the output's name.
        sees_options: Whether the options come with the question. A stage that only describes is not swayed by them.
        sees_history: Whether the patient's history comes with it as well.
        concludes: Whether its `answer` to the question can be the method's. Such a stage chooses an option.
    """

    def __init__(
        self,
        name: str,
        signature: type[dspy.Signature],
        role: str,
        times: tuple[int, int | None] = (1, 1),
        leads: Mapping[str, str] | None = None,
        *,
        sees_options: bool = True,
        sees_history: bool = True,
        concludes: bool = True,
    ) -> None:
        super().__init__(signature)
        self.name, self.role, self.times, self.leads = name, role, times, dict(leads or {})
        self.sees_options, self.sees_history, self.concludes = sees_options, sees_options and sees_history, concludes

    def forward(self, **inputs: Any) -> dspy.Prediction:
        if isinstance(dspy.settings.adapter, ForwardingAdapter):
            return super().forward(**inputs)
        config = {"stage": self.name, "role": self.role, "leads": self.leads, "keep_whole": _NEVER_SHORTENED}
        for name in [name for name, value in inputs.items() if isinstance(value, Query)]:
            config |= self._write_question(name, inputs)
        with model_for(self.role).active():
            return super().forward(**{**inputs, "config": config | inputs.get("config", {})})

    def _write_question(self, name: str, inputs: dict[str, Any]) -> dict[str, Any]:
        """Put the question's text in its place among the inputs. Returns what the adapter must know of it."""
        query: Query = inputs[name]
        answer = self.signature.output_fields.get("answer")
        final = self.concludes and answer is not None and answer.annotation is str
        choices = query.options if final and self.sees_options else {}
        lists_options = self.sees_options and "options" not in inputs
        has_field = "patient_history" in self.signature.input_fields
        if has_field:
            inputs["patient_history"] = inputs.get("patient_history") or query.history
        text = query.written(options=lists_options, history=self.sees_history and not has_field)
        inputs[name] = text + _CHOOSE * bool(choices and lists_options)
        known = {"bare_question": query.text, "keep_whole": (*_NEVER_SHORTENED, name)}
        return known | ({"final": True, "choices": choices} if final else {})
