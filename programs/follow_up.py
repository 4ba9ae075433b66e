"""Asks the model once more where a method's answer was cut off, or does not plainly choose an option."""

import re
from collections.abc import Sequence
from typing import Any

import dspy

from backends.calls import NEXT_REPLY
from backends.errors import CallFailed
from backends.prompting.answers import visible
from backends.prompting.choices import read_choice
from backends.prompting.parsing import is_abstention
from backends.roles import MLLM, model_for
from backends.steps import Step, recording
from programs.query import Query
from programs.stage import Stage
from signatures.follow_up import FinishAnswer, NameChosenOption

FOLLOW_UPS = {"final_answer": FinishAnswer, "chosen_option": NameChosenOption}
_ENDING = 30
"""An answer that holds this many of a reply's last characters was made from that reply."""
_LOOP = re.compile(r"(?<!\w)(\w.{1,80}?)\1{3,}.{0,80}$", re.DOTALL)


def source_of_answer(answer: str, query: Query, steps: Sequence[Step]) -> Step | None:
    """The last step whose reply gave the answer. None where the method's own code did."""
    said, choice = _bare(answer), read_choice(answer, query.options) if query.options else None
    for step in reversed(steps):
        reply = _last_reply(step)
        own = _bare(reply)
        if own.strip() and (said in own or own[-_ENDING:] in said):
            return step
        if choice and choice == read_choice(reply, query.options):
            return step
    return None


def follow_up(prediction: dspy.Prediction, image: dspy.Image, query: Query, steps: Sequence[Step]) -> Step | None:
    """Mend the prediction's answer. Returns the step that the answer then rests on."""
    source = source_of_answer(prediction.answer, query, steps)
    if source and source.unfinished:
        # A local model that rambled once is stopped after one sentence.
        inputs = {"question": query, "unfinished_reply": _last_reply(source), "config": {"stop_after": 1}}
        reply, source = _ask("final_answer", source.role, image, inputs)
        _replace_answer(prediction, _before_loop(reply.answer, source.role) if source.unfinished else reply.answer)
    answer, options = prediction.answer, query.options
    if options and steps and not read_choice(answer, options, plain=True) and not is_abstention(answer):
        inputs = {"question": query.written(options=True, history=False), "reply": answer}
        reply, _ = _ask("chosen_option", (source or steps[-1]).role, image, inputs)
        # Its "None" is no choice, even where an option has that text.
        if _bare(reply.letter) != " none " and (letter := read_choice(reply.letter, options)):
            _replace_answer(prediction, f"({letter}) {options[letter]}")
    return source


def _before_loop(cut: str, role: str) -> str:
    """A local model that repeats itself up to its limit has said all that it will. Any other cut answer fails."""
    if model_for(role).engine.fills_forms and (loop := _LOOP.search(cut)):
        return cut[: loop.end(1)].strip(" ,;")
    raise CallFailed("truncated", "the reply was cut off before it concluded, twice. Raise the model's max_tokens")


def _ask(name: str, role: str, image: dspy.Image, inputs: dict[str, Any]) -> tuple[dspy.Prediction, Step]:
    with dspy.context(trace=None), recording() as steps:
        return Stage(name, FOLLOW_UPS[name], role)(image=image if role == MLLM else None, **inputs), steps[-1]


def _replace_answer(prediction: dspy.Prediction, answer: str) -> None:
    prediction.rationale = "\n".join(filter(None, [prediction.get("rationale"), prediction.answer]))
    prediction.answer = answer


def _last_reply(step: Step) -> str:
    return visible(step.reply.rpartition(NEXT_REPLY)[2])


def _bare(text: str) -> str:
    return " ".join(["", *re.findall(r"\w+", text.casefold()), ""])
