"""The DSPy adapter: plain prompts out, constrained or tolerantly read replies back, and a step recorded for each."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, get_args

import dspy
from dspy.adapters import Prompt
from dspy.lm15 import Config, Request

from backends.calls import Reply, Slot
from backends.engine import DEFAULT_MAX_TOKENS, worth_caching
from backends.errors import CallFailed, PromptTooLong, StopRun
from backends.prompting import parsing
from backends.prompting.prompts import clean, form_of, is_prose, transcript, write_prompt
from backends.steps import Step, record

Signature = type[dspy.Signature]
_SHORTEST_MATERIAL = 24
_LONGEST_QUOTE = 160
_FAILURES = {
    "refusal": "the model declined to answer",
    "content_filter": "the provider's content filter blocked the call",
    "empty": "the reply was empty",
}


class PlainAdapter(dspy.Adapter):
    """Adapts signatures to one model.

    Args:
        max_tokens: Limits by stage name. `answer` covers the stages whose only output is an answer, `default` the
            rest, and `field` each further output of a stage that has several.
        field_by_field: Ask for each output in a request of its own, for served models too small to follow a layout.
        shortlist: See `Slot.shortlist`. Setting it marks a local model as small, so that it is also given a
            stage's leads. With None, it is asked yes or no for each optional output.
    """

    def __init__(
        self,
        max_tokens: Mapping[str, int | None] | None = None,
        field_by_field: bool = False,
        shortlist: float | None = None,
    ) -> None:
        super().__init__()
        self.shortlist = shortlist
        self.max_tokens = {stage: limit for stage, limit in (max_tokens or {}).items() if limit}
        self.field_by_field = field_by_field

    def limit(self, stage: str, signature: Signature) -> int:
        names = [stage, *(["answer"] if list(signature.output_fields) == ["answer"] else []), "default"]
        return next((self.max_tokens[name] for name in names if name in self.max_tokens), DEFAULT_MAX_TOKENS)

    def format(self, signature: Signature, demos: list[dict[str, Any]], inputs: dict[str, Any]) -> Prompt:
        return write_prompt(signature, demos, inputs, layout=True)

    def parse(self, signature: Signature, completion: str) -> dict[str, Any]:
        return _typed(signature, _complete(_read(completion, form_of(signature)), form_of(signature), completion))

    def __call__(
        self,
        lm: dspy.BaseLM,
        lm_kwargs: dict[str, Any],
        signature: Signature,
        demos: list[dict[str, Any]],
        inputs: dict[str, Any],
    ) -> list[dict[str, Any]]:
        options = {**lm.kwargs, **lm_kwargs}
        step = Step(options.get("stage", "reflect"), options.get("specialist"), options.get("role", "llm"))
        step.started, step.cached = time.time(), True
        try:
            values = _Exchange(self, lm, options, step, list(demos), dict(inputs)).outputs(signature)
        except Exception as error:
            step.outcome = "stopped" if isinstance(error, StopRun) else getattr(error, "outcome", "error")
            step.cached = False
            raise
        finally:
            step.seconds = round(time.time() - step.started, 4)
            record(step)
        return [_typed(signature, values)]


@dataclass
class _Exchange:
    """The requests that make up one step."""

    adapter: PlainAdapter
    lm: dspy.BaseLM
    options: dict[str, Any]
    step: Step
    demos: list[dict[str, Any]]
    inputs: dict[str, Any]
    values: dict[str, Any] = field(default_factory=dict)

    def outputs(self, signature: Signature) -> dict[str, Any]:
        limit = self.adapter.limit(self.step.stage, signature)
        further = self.adapter.max_tokens.get("field", limit)
        form = form_of(signature, limit, further)
        if getattr(self.lm.engine, "fills_forms", False):
            led = [self._with_lead(slot) for slot in form]
            if not is_prose(form) or led[0].lead:
                return self._ask(signature, limit, led).values or {}
        if self.adapter.field_by_field and len(form) > 1:
            for slot in form:
                self._ask_for_one(signature, slot, slot.max_tokens or further)
            return self.values
        reply = self._ask(signature, limit)
        self.values = _read(reply.text, form)
        if reply.truncated and len(form) > 1:
            # A rationale that ran into the limit must not cost the answer.
            for slot in form:
                if slot.name not in self.values:
                    self._ask_for_one(signature, slot, limit)
        return _complete(self.values, form, self.step.reply)

    def _with_lead(self, slot: Slot) -> Slot:
        leads = self.options.get("leads", {}) if self.adapter.shortlist is not None else {}
        if slot.kind != "optional":
            return replace(slot, lead=leads.get(slot.name, ""))
        slot = replace(slot, lead=leads.get("task", ""))
        if "shortlist" not in leads:
            return slot
        question = clean(_clip(self.inputs.get("question", ""), _LONGEST_QUOTE))
        return replace(slot, ranking=leads["shortlist"].format(question=question), shortlist=self.adapter.shortlist)

    def _ask_for_one(self, signature: Signature, slot: Slot, limit: int) -> None:
        """Ask for one output, showing the outputs so far as inputs."""
        known = {name: (Any, dspy.InputField()) for name in self.values}
        wanted = signature.output_fields[slot.name]
        fields = {name: (field.annotation, field) for name, field in signature.input_fields.items()}
        instructions = f"{signature.instructions}\n\nGive only this part now. {slot.label}: "
        narrowed = dspy.Signature(
            {**fields, **known, slot.name: (wanted.annotation, wanted)},
            instructions + wanted.json_schema_extra["desc"] + ".",
        )
        self.demos = []
        self.inputs |= self.values
        reply = self._ask(narrowed, limit)
        self.values |= _complete(_read(reply.text, [slot]), [slot], reply.text)

    def _ask(self, signature: Signature, limit: int, constraint: Sequence[Slot] = ()) -> Reply:
        config = Config(
            max_tokens=limit,
            temperature=self.options.get("temperature"),
            seed=self.options.get("seed", self.options.get("rollout_id")),
            logprobs=0 if self.options.get("confidence") else None,
            extensions={"form": [{**asdict(slot), "choices": list(slot.choices)} for slot in constraint]},
        )
        earlier = self.step.prompt + "\n\n[next request]\n" if self.step.prompt else ""
        token = worth_caching.set(lambda reply: bool(constraint) or _is_usable(reply, form_of(signature)))
        try:
            while True:
                prompt = write_prompt(signature, self.demos, self.inputs, layout=not constraint)
                self.step.prompt = earlier + transcript(prompt)
                try:
                    return self._account(self._send(Request(self.lm.model, prompt.messages, config=config)))
                except PromptTooLong:
                    if not self._shorten():
                        raise
                    self.step.shortened = True
        finally:
            worth_caching.reset(token)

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
        step.confidence = reply.confidence
        if reply.outcome != "ok":
            hint = " at its token limit. Raise this stage's max_tokens" if reply.truncated else ""
            raise CallFailed(reply.outcome, f"{_FAILURES[reply.outcome]}{hint} (stage {step.stage})")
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


def _read(text: str, form: Sequence[Slot]) -> dict[str, Any]:
    if is_prose(form):
        prose = parsing.read_prose(text, form[0].label)
        return {form[0].name: prose} if prose else {}
    return parsing.read_form(text, form)


def _missing(values: Mapping[str, Any], form: Sequence[Slot]) -> list[Slot]:
    """A reply may skip the reasoning that opens a form, but nothing else."""
    needed = form[1:] if len(form) > 1 and form[0].kind == "text" else form
    return [slot for slot in needed if slot.name not in values]


def _complete(values: dict[str, Any], form: Sequence[Slot], text: str) -> dict[str, Any]:
    if missing := _missing(values, form):
        if parsing.is_refusal(text):
            raise CallFailed("refusal", f"{_FAILURES['refusal']}: {text[:200]!r}")
        labels = ", ".join(slot.label for slot in missing)
        raise Unreadable(f"no readable {labels} in the reply {text[:200]!r}", text)
    return {form[0].name: "", **values}


class Unreadable(CallFailed):
    """The reply lacks an output. Some baselines go on with its raw `text`."""

    def __init__(self, message: str, text: str) -> None:
        super().__init__("unreadable", message)
        self.text = text


def _is_usable(reply: Reply, form: Sequence[Slot]) -> bool:
    readable = not _missing(_read(reply.text, form), form) or (reply.truncated and len(form) > 1)
    return readable and not parsing.is_refusal(reply.text)


def _typed(signature: Signature, values: dict[str, Any]) -> dict[str, Any]:
    typed = dict(values)
    for slot in form_of(signature):
        if slot.kind == "choice":
            options = get_args(signature.output_fields[slot.name].annotation) or (True, False)
            typed[slot.name] = options[slot.choices.index(values[slot.name])]
    return typed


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
