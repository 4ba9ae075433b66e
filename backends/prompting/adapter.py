"""The DSPy adapter: plain prompts out, constrained or tolerantly read replies back, and a step recorded for each."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import dspy
from dspy.adapters import Prompt
from dspy.lm15 import Request

from backends.calls import Call, Reply, Slot
from backends.engine import DEFAULT_MAX_TOKENS, Engine, to_call
from backends.errors import CallFailed, PromptTooLong
from backends.prompting.answers import has_concluded, visible
from backends.prompting.message_images import groups_in, named
from backends.prompting.parsing import is_refusal
from backends.prompting.prompts import clean, description_of, form_of, images_of, is_prose, transcript, write_prompt
from backends.prompting.replies import FAILURES, Signature, complete, is_usable, read, with_types
from backends.prompting.sampling import Draw, sample
from backends.prompting.token_probabilities import TOP_LOGPROBS, confidence_of, probability_of_yes, tokens_of
from backends.steps import Step, record

JOINED = "were joined into one"
_WHOLE_ANSWER_TOKENS = 96
_DELIBERATE_LIMIT = 16
"""Whoever allows an answer fewer tokens than this wants it cut."""
_SHORTEST_MATERIAL = 24
_LONGEST_QUOTE = 160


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
        stop_after: See `Call.stop_after`.
    """

    def __init__(
        self,
        max_tokens: Mapping[str, int | None] | None = None,
        field_by_field: bool = False,
        shortlist: float | None = None,
        temperature: float = 0.0,
        max_images: int | None = None,
        stop_after: int | None = None,
    ) -> None:
        super().__init__()
        self.max_tokens = {stage: limit for stage, limit in (max_tokens or {}).items() if limit}
        self.field_by_field, self.shortlist, self.stop_after = field_by_field, shortlist, stop_after
        self.temperature, self.max_images, self.draw = temperature, max_images, Draw()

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
            step = Step(options.get("stage", "reflect"), options.get("specialist"), options.get("role", "llm"))
            with sample(number) if count > 1 else nullcontext():
                outputs.append(_Requests(self, lm.engine, options, step, signature, list(demos), dict(inputs)).run())
        return outputs

    async def acall(self, *arguments: Any, **named: Any) -> list[dict[str, Any]]:
        return await asyncio.to_thread(self, *arguments, **named)


@dataclass
class _Requests:
    """The requests that make up one step. `options` is the predictor's config, as `programs.stage.Stage` fills it."""

    adapter: PlainAdapter
    engine: Engine
    options: dict[str, Any]
    step: Step
    signature: Signature
    demos: list[dict[str, Any]]
    inputs: dict[str, Any]
    values: dict[str, Any] = field(default_factory=dict)

    def run(self) -> dict[str, Any]:
        self.step.started = time.time()
        try:
            return with_types(self.signature, self._outputs(), self.step.reply)
        except Exception as error:
            self.step.fail(error)
            raise
        finally:
            self.step.seconds = round(time.time() - self.step.started, 4)
            record(self.step)

    @property
    def _final_output(self) -> str | None:
        """The name of the output that may become the method's answer."""
        names = list(self.signature.output_fields)
        return None if not self.options.get("final") else "answer" if "answer" in names else names[-1]

    def _outputs(self) -> dict[str, Any]:
        limit = self.options.get("max_tokens") or self.adapter.limit(self.step.stage, self.signature)
        further = self.adapter.max_tokens.get("field", limit)
        form = form_of(self.signature, limit, further)
        if self.engine.fills_forms:
            led = [self._with_lead(slot) for slot in form]
            if choices := self.options.get("choices"):
                letter = Slot("answer", "Answer", "choice", choices=tuple(choices))
                values = self._ask(self.signature, limit, [letter if own.name == "answer" else own for own in led])
                return {**values, "answer": f"({values['answer']}) {choices[values['answer']]}"}
            if not is_prose(form) or led[0].lead:
                return self._ask(self.signature, limit, led)
        one_by_one = len(form) > 1 and (self.adapter.field_by_field or not self.engine.follows_layouts)
        if not one_by_one:
            self.values = self._ask(self.signature, limit)
        # A rationale that ran into the limit must not cost the answer.
        if one_by_one or (self.step.truncated and len(form) > 1):
            for slot in [slot for slot in form if slot.name not in self.values]:
                self._ask_for_one(slot, slot.max_tokens or further if one_by_one else limit)
        return complete(self.values, form, self.step.reply)

    def _ask(self, signature: Signature, limit: int, constraint: Sequence[Slot] = ()) -> dict[str, Any]:
        """The outputs of a reply. A final answer that a short limit cut is asked for again, with room to end."""
        reply = self._send(signature, limit, constraint)
        form, name = form_of(signature), self._final_output
        values = dict(reply.values or {}) if constraint else read(reply.text, form)
        if name is None or not isinstance(answer := values.get(name), str):
            return values
        self._note_confidence(reply, answer, is_last=name == form[-1].name and (bool(constraint) or is_prose(form)))
        room = next((slot.max_tokens for slot in constraint if slot.name == name), limit)
        self.step.unfinished = room >= _DELIBERATE_LIMIT and _is_cut(reply, name, answer, room)
        if self.step.unfinished and name == "answer":
            if not constraint and form[0].name != name:
                del values[name]  # The reasoning used up the room, so the answer is asked for by itself.
            elif room < _WHOLE_ANSWER_TOKENS:
                roomy = [
                    replace(own, max_tokens=_WHOLE_ANSWER_TOKENS) if own.name == name else own for own in constraint
                ]
                self.step.truncated = False
                return self._ask(signature, max(limit, _WHOLE_ANSWER_TOKENS), roomy)
        return values

    def _note_confidence(self, reply: Reply, answer: str, is_last: bool) -> None:
        tokens = tokens_of(answer, reply.tokens)
        self.step.probability = probability_of_yes(answer, tokens)
        if self.options.get("confidence"):  # A method's threshold was chosen on the engine's own figure.
            return
        if tokens:
            self.step.confidence = confidence_of(answer, tokens, self.options.get("choices") or {})
        elif not is_last or (reply.values is None and answer != reply.text.strip()):
            self.step.confidence = None  # The engine's figure covers more than the answer.

    def _ask_for_one(self, slot: Slot, limit: int) -> None:
        """Ask for one output, showing the outputs so far as inputs."""
        signature = self.signature
        known = {name: (Any, dspy.InputField()) for name in self.values}
        wanted = signature.output_fields[slot.name]
        fields = {name: (field.annotation, field) for name, field in signature.input_fields.items()}
        instructions = f"{signature.instructions}\n\nGive only this part now. {slot.label}: "
        narrowed = dspy.Signature(
            {**fields, **known, slot.name: (wanted.annotation, wanted)},
            instructions + (description_of(signature, slot.name) or f"the {slot.label.lower()}") + ".",
        )
        self.demos = []
        self.inputs |= self.values
        self.values |= complete(self._ask(narrowed, limit), [slot], self.step.reply)

    def _with_lead(self, slot: Slot) -> Slot:
        leads = self.options.get("leads", {}) if self.adapter.shortlist is not None else {}
        if slot.kind != "optional":
            return replace(slot, lead=leads.get(slot.name, ""))
        slot = replace(slot, lead=leads.get("task", ""))
        if "shortlist" not in leads:
            return slot
        asked = self.options.get("bare_question", self.inputs.get("question", ""))
        question = named(clean(_clip(asked, _LONGEST_QUOTE)))
        return replace(slot, ranking=leads["shortlist"].format(question=question), shortlist=self.adapter.shortlist)

    def _send(self, signature: Signature, limit: int, constraint: Sequence[Slot]) -> Reply:
        """One request, with less supporting material if the prompt is too long."""
        images = [url for group in images_of(signature, self.inputs) for url in group]
        content = [self.step.stage, clean(str(self.inputs.get("question", self.inputs.get("task")))), *images]
        temperature, seed = self.adapter.draw.of_call(self.adapter.temperature, self.options, content)
        call = Call((), limit, temperature or 0.0, seed, tuple(constraint), bool(self.options.get("confidence")))
        is_final = self._final_output in signature.output_fields
        call = replace(
            call,
            top_logprobs=self.options.get("top_logprobs", TOP_LOGPROBS) * is_final,
            stop_after=self._stop_after(is_final and (not constraint or self._final_output != "answer")),
        )
        style = {"layout": not constraint, "join": self._must_join(len(images)), "describe": "describe" in self.options}
        if style["join"]:
            self.step.note = f"The model takes fewer images, so {len(images)} {JOINED}."
        earlier = self.step.prompt + "\n\n[next request]\n" if self.step.prompt else ""
        is_choice = bool(constraint and self.options.get("choices"))
        while True:
            prompt = write_prompt(signature, self.demos, self.inputs, **style)
            self.step.prompt = earlier + transcript(prompt)
            call = replace(call, turns=to_call(Request(self.engine.name, prompt.messages)).turns)
            try:
                return self._checked(self.engine.reply(call, lambda reply: is_choice or is_usable(reply, signature)))
            except PromptTooLong:
                if not self._shorten():
                    raise
                self.step.shortened = True

    def _stop_after(self, gives_answer: bool) -> int:
        """The method's answer, a predictor with a limit of its own, and a stage with a raised limit are let run."""
        limits = self.adapter.max_tokens
        raised = limits.get(self.step.stage, 0) > limits.get("default", DEFAULT_MAX_TOKENS)
        runs_on = gives_answer or raised or self.options.get("max_tokens")
        tokens = self.options.get("stop_after") or (0 if runs_on else self.adapter.stop_after or 0)
        return int(tokens) if self.engine.fills_forms else 0

    def _must_join(self, count: int) -> bool:
        most = self.adapter.max_images
        # What is known of the model covers the images of one input. A method that adds a view decides for itself.
        if most is None and any(sum(map(len, groups_in(value))) > 1 for value in self.inputs.values()):
            most = self.engine.most_images
        return most is not None and count > most

    def _checked(self, reply: Reply) -> Reply:
        self.step.add(reply)
        outcome = "empty" if reply.outcome == "ok" and not visible(reply.text) else reply.outcome
        if outcome != "ok":
            hint = " at its token limit. Raise this stage's max_tokens" if reply.truncated else ""
            raise CallFailed(outcome, f"{FAILURES[outcome]}{hint} (stage {self.step.stage})")
        if is_refusal(reply.text):
            self.step.outcome = "refusal"
        return reply

    def _shorten(self) -> bool:
        """Drop a demo, or else trim the longest supporting material. False if nothing is left to give up."""
        if self.demos:
            self.demos.pop()
            return True
        names = [name for name in self.inputs if name not in self.options.get("keep_whole", ())]
        longest = max((_longest(self.inputs[name]) for name in names), default=0)
        if longest <= _SHORTEST_MATERIAL:
            return False
        self.inputs |= {name: _clip(self.inputs[name], longest * 7 // 10) for name in names}
        return True


def _is_cut(reply: Reply, name: str, answer: str, room: int) -> bool:
    if not reply.truncated or reply.values is None:
        return reply.truncated and not has_concluded(reply.text, answer)
    # A reply that does not say which output was cut: a token is at least a byte long.
    return len(answer.encode()) >= room if reply.cut is None else name in reply.cut


def _longest(value: Any) -> int:
    if isinstance(value, (dict, list)):
        return max(map(_longest, value.values() if isinstance(value, dict) else value), default=0)
    return len(value) if isinstance(value, str) else 0


def _clip(value: Any, length: int) -> Any:
    if isinstance(value, dict):
        return {key: _clip(item, length) for key, item in value.items()}
    if isinstance(value, list):
        return [_clip(item, length) for item in value]
    return value[: length - 3] + "..." if isinstance(value, str) and len(value) > length else value
