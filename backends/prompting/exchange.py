"""The requests that make up one step."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

import dspy
from dspy.lm15 import Config, Request

from backends.calls import Reply, Slot
from backends.engine import worth_caching
from backends.errors import CallFailed, PromptTooLong
from backends.prompting import parsing
from backends.prompting.message_images import groups_in, named
from backends.prompting.prompts import clean, description_of, form_of, images_of, is_prose, transcript, write_prompt
from backends.prompting.replies import FAILURES, Signature, complete, is_usable, read
from backends.steps import Step

if TYPE_CHECKING:
    from backends.prompting.adapter import PlainAdapter

JOINED = "were joined into one"
CUT_MARK = " […]"
"""Ends a final answer that even `_WHOLE_ANSWER_TOKENS` did not bring to a full stop."""
_WHOLE_ANSWER_TOKENS = 96
_DELIBERATE_LIMIT = 16
"""Whoever allows an answer fewer tokens than this wants it cut."""
_SHORTEST_MATERIAL = 24
_LONGEST_QUOTE = 160
_SENTENCES = re.compile(r".*(?:[^\W\d][)\"'”]?[.!?](?=\s|$)|[。！？])", re.DOTALL)


@dataclass
class Exchange:
    """`options` is the predictor's config. `programs.stage.Stage` explains its keys."""

    adapter: "PlainAdapter"
    lm: dspy.BaseLM
    options: dict[str, Any]
    step: Step
    demos: list[dict[str, Any]]
    inputs: dict[str, Any]
    values: dict[str, Any] = field(default_factory=dict)

    def outputs(self, signature: Signature) -> dict[str, Any]:
        limit = self.options.get("max_tokens") or self.adapter.limit(self.step.stage, signature)
        further = self.adapter.max_tokens.get("field", limit)
        form = form_of(signature, limit, further)
        if getattr(self.lm.engine, "fills_forms", False):
            led = [self._with_lead(slot) for slot in form]
            if self.options.get("choices"):
                return self._choose(signature, limit, led, self.options["choices"])
            if not is_prose(form) or led[0].lead:
                return self._ask_whole(signature, limit, led)[1]
        if self.adapter.field_by_field and len(form) > 1:
            for slot in form:
                self._ask_for_one(signature, slot, slot.max_tokens or further)
            return self.values
        reply, self.values = self._ask_whole(signature, limit)
        if reply.truncated and len(form) > 1:
            # A rationale that ran into the limit must not cost the answer.
            for slot in form:
                if slot.name not in self.values:
                    self._ask_for_one(signature, slot, limit)
        return complete(self.values, form, self.step.reply)

    def _choose(
        self, signature: Signature, limit: int, form: Sequence[Slot], choices: Mapping[str, str]
    ) -> dict[str, Any]:
        held = Slot("answer", "Answer", "choice", choices=tuple(choices))
        values = self._ask(signature, limit, [held if slot.name == "answer" else slot for slot in form]).values or {}
        return {**values, "answer": f"({values['answer']}) {choices[values['answer']]}"}

    def _ask_whole(
        self, signature: Signature, limit: int, constraint: Sequence[Slot] = ()
    ) -> tuple[Reply, dict[str, Any]]:
        """The reply and its outputs. A final answer that a short limit cut is asked for again, with room to end."""
        form = form_of(signature)

        def ask(limit: int, constraint: Sequence[Slot]) -> tuple[Reply, dict[str, Any]]:
            reply = self._ask(signature, limit, constraint)
            return reply, dict(reply.values or {}) if constraint else read(reply.text, form)

        reply, values = ask(limit, constraint)
        answer = values.get("answer")
        if not (self.options.get("final") and reply.truncated and isinstance(answer, str)) or _has_ended(answer):
            return reply, values
        if not constraint and len(form) > 1:
            # The reasoning used up the room. The answer is then asked for by itself, as a missing one is.
            is_last = reply.text.rstrip().endswith(answer) and form[0].name != "answer"
            return reply, {name: value for name, value in values.items() if name != "answer" or not is_last}
        own = next((slot.max_tokens for slot in constraint if slot.name == "answer"), limit)
        # A form's reply does not say which output was cut, but a token is at least a byte long.
        if not _DELIBERATE_LIMIT <= own < _WHOLE_ANSWER_TOKENS or (constraint and len(answer.encode()) < own):
            return reply, values
        roomy = [
            replace(slot, max_tokens=_WHOLE_ANSWER_TOKENS) if slot.name == "answer" else slot for slot in constraint
        ]
        again, values = ask(max(limit, _WHOLE_ANSWER_TOKENS), roomy)
        self.step.truncated = again.truncated
        filled = not constraint or again.output_tokens - reply.output_tokens >= _WHOLE_ANSWER_TOKENS - own
        if again.truncated and filled and "answer" in values:
            sentences = _SENTENCES.match(values["answer"])
            values["answer"] = sentences[0] if sentences else values["answer"] + CUT_MARK
        return again, values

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

    def _ask_for_one(self, signature: Signature, slot: Slot, limit: int) -> None:
        """Ask for one output, showing the outputs so far as inputs."""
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
        reply, values = self._ask_whole(narrowed, limit)
        self.values |= complete(values, [slot], reply.text)

    def _ask(self, signature: Signature, limit: int, constraint: Sequence[Slot] = ()) -> Reply:
        images = [url for group in images_of(signature, self.inputs) for url in group]
        content = [self.step.stage, clean(str(self.inputs.get("question", self.inputs.get("task")))), *images]
        temperature, seed = self.adapter.draw.of_call(self.adapter.temperature, self.options, content)
        style = {"layout": not constraint, "join": self._must_join(len(images)), "describe": "describe" in self.options}
        if style["join"]:
            self.step.note = f"The model takes fewer images, so {len(images)} {JOINED}."
        config = Config(
            max_tokens=limit,
            temperature=temperature,
            seed=seed,
            logprobs=0 if self.options.get("confidence") else None,
            extensions={"form": [{**asdict(slot), "choices": list(slot.choices)} for slot in constraint]},
        )
        earlier = self.step.prompt + "\n\n[next request]\n" if self.step.prompt else ""
        token = worth_caching.set(
            lambda reply: bool(constraint and self.options.get("choices")) or is_usable(reply, signature)
        )
        try:
            while True:
                prompt = write_prompt(signature, self.demos, self.inputs, **style)
                self.step.prompt = earlier + transcript(prompt)
                try:
                    return self._account(self._send(Request(self.lm.model, prompt.messages, config=config)))
                except PromptTooLong:
                    if not self._shorten():
                        raise
                    self.step.shortened = True
        finally:
            worth_caching.reset(token)

    def _must_join(self, count: int) -> bool:
        most = self.adapter.max_images
        # What is known of the model covers the images of one input. A method that adds a view decides for itself.
        if most is None and any(sum(map(len, groups_in(value))) > 1 for value in self.inputs.values()):
            most = getattr(self.lm.engine, "most_images", None)
        return most is not None and count > most

    def _send(self, request: Request) -> Reply:
        try:
            return Reply(**self.lm(request).provider_data)
        except dspy.LMError as wrapped:
            raise wrapped.__cause__ or wrapped from None  # DSPy wraps whatever an engine raises.

    def _account(self, reply: Reply) -> Reply:
        step = self.step
        step.reply = f"{step.reply}\n\n[next reply]\n{reply.text}" if step.reply else reply.text
        step.input_tokens += reply.input_tokens
        step.output_tokens += reply.output_tokens
        step.cost = None if step.cost is None or reply.cost is None else step.cost + reply.cost
        step.cached &= reply.cached
        step.truncated |= reply.truncated
        step.sampled |= reply.sampled
        step.confidence = reply.confidence
        if reply.outcome == "ok" and not parsing.visible(reply.text):
            reply = replace(reply, outcome="empty")  # All of it is thinking.
        if reply.outcome != "ok":
            hint = " at its token limit. Raise this stage's max_tokens" if reply.truncated else ""
            raise CallFailed(reply.outcome, f"{FAILURES[reply.outcome]}{hint} (stage {step.stage})")
        if parsing.is_refusal(reply.text):
            step.outcome = "refusal"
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


def _has_ended(text: str) -> bool:
    sentences = _SENTENCES.match(text)
    return sentences is not None and sentences.end() == len(text.rstrip())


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
