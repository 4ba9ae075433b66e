"""The DSPy adapter: plain prompts out, constrained or tolerantly read replies back, and a step recorded for each."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import dspy
from dspy.adapters import Prompt

from backends.engine import DEFAULT_MAX_TOKENS
from backends.errors import StopRun
from backends.prompting.exchange import Exchange
from backends.prompting.prompts import form_of, write_prompt
from backends.prompting.replies import Signature as Signature
from backends.prompting.replies import Unreadable as Unreadable
from backends.prompting.replies import complete, read, with_types
from backends.prompting.sampling import Draw, sample
from backends.steps import Step, record


class PlainAdapter(dspy.Adapter):
    """Adapts signatures to one model.

    Args:
        max_tokens: Limits by stage name. `answer` covers the stages whose only output is an answer, `default` the
            rest, and `field` each further output of a stage that has several.
        field_by_field: Ask for each output in a request of its own, for served models too small to follow a layout.
        shortlist: See `Slot.shortlist`. Setting it marks a local model as small, so that it is also given a
            stage's leads. With None, it is asked yes or no for each optional output.
        temperature: Of the calls that set none themselves. 0 is greedy.
        max_images: More images than this are joined into one.
    """

    def __init__(
        self,
        max_tokens: Mapping[str, int | None] | None = None,
        field_by_field: bool = False,
        shortlist: float | None = None,
        temperature: float = 0.0,
        max_images: int | None = None,
    ) -> None:
        super().__init__()
        self.shortlist = shortlist
        self.max_tokens = {stage: limit for stage, limit in (max_tokens or {}).items() if limit}
        self.field_by_field = field_by_field
        self.temperature = temperature
        self.max_images = max_images
        self.draw = Draw()

    def limit(self, stage: str, signature: Signature) -> int:
        names = [stage, *(["answer"] if list(signature.output_fields) == ["answer"] else []), "default"]
        return next((self.max_tokens[name] for name in names if name in self.max_tokens), DEFAULT_MAX_TOKENS)

    def format(self, signature: Signature, demos: list[dict[str, Any]], inputs: dict[str, Any]) -> Prompt:
        return write_prompt(signature, demos, inputs, layout=True)

    def parse(self, signature: Signature, completion: str) -> dict[str, Any]:
        form = form_of(signature)
        return with_types(signature, complete(read(completion, form), form, completion), completion)

    def __call__(
        self,
        lm: dspy.BaseLM,
        lm_kwargs: dict[str, Any],
        signature: Signature,
        demos: list[dict[str, Any]],
        inputs: dict[str, Any],
    ) -> list[dict[str, Any]]:
        options = {**lm.kwargs, **lm_kwargs}
        count, outputs = options.get("n") or 1, []
        for number in range(count):
            with sample(number) if count > 1 else nullcontext():
                outputs.append(self._step(lm, options, signature, list(demos), dict(inputs)))
        return outputs

    async def acall(self, *arguments: Any, **named: Any) -> list[dict[str, Any]]:
        return await asyncio.to_thread(self, *arguments, **named)

    def _step(
        self,
        lm: dspy.BaseLM,
        options: dict[str, Any],
        signature: Signature,
        demos: list[dict[str, Any]],
        inputs: dict[str, Any],
    ) -> dict[str, Any]:
        step = Step(options.get("stage", "reflect"), options.get("specialist"), options.get("role", "llm"))
        step.started, step.cached = time.time(), True
        try:
            values = Exchange(self, lm, options, step, demos, inputs).outputs(signature)
            return with_types(signature, values, step.reply)
        except Exception as error:
            step.outcome = "stopped" if isinstance(error, StopRun) else getattr(error, "outcome", "error")
            step.cached = False
            billed = getattr(error, "cost", 0.0)
            step.cost = None if step.cost is None or billed is None else step.cost + billed
            raise
        finally:
            step.seconds = round(time.time() - step.started, 4)
            record(step)
