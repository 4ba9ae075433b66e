"""From a reply's text to a signature's outputs, or to the reason why it has none."""

from collections.abc import Mapping, Sequence
from typing import Any

import dspy

from backends.calls import Reply, Slot
from backends.errors import CallFailed
from backends.prompting import parsing
from backends.prompting.answers import visible
from backends.prompting.prompts import form_of, is_prose
from backends.prompting.values import typed

Signature = type[dspy.Signature]
FAILURES = {
    "refusal": "the model declined to answer",
    "content_filter": "the provider's content filter blocked the call",
    "empty": "the reply was empty",
}


class Unreadable(CallFailed):
    """The reply lacks an output. Some baselines go on with its raw `text`."""

    def __init__(self, message: str, text: str) -> None:
        super().__init__("unreadable", message)
        self.text = visible(text)


def read(text: str, form: Sequence[Slot]) -> dict[str, Any]:
    if is_prose(form):
        prose = parsing.read_prose(text, form[0].label)
        return {form[0].name: prose} if prose else {}
    return parsing.read_form(text, form)


def complete(values: dict[str, Any], form: Sequence[Slot], text: str) -> dict[str, Any]:
    if missing := _missing(values, form):
        raise _failure(", ".join(slot.label for slot in missing), text)
    return {form[0].name: "", **values}


def with_types(signature: Signature, values: Mapping[str, Any], text: str) -> dict[str, Any]:
    try:
        return typed(signature, values)
    except ValueError as error:
        raise _failure(str(error), text) from None


def is_usable(reply: Reply, signature: Signature) -> bool:
    form = form_of(signature)
    values = read(reply.text, form) if reply.values is None else reply.values
    try:
        typed(signature, values)
    except ValueError:
        return False
    if reply.values is not None:
        return True
    readable = not _missing(values, form) or (reply.truncated and len(form) > 1)
    return readable and not parsing.is_refusal(reply.text)


def _missing(values: Mapping[str, Any], form: Sequence[Slot]) -> list[Slot]:
    """A reply may skip the reasoning that opens a form, but nothing else."""
    opens_with_reasoning = len(form) > 1 and form[0].kind == "text" and form[0].name != "answer"
    return [slot for slot in form[opens_with_reasoning:] if slot.name not in values]


def _failure(outputs: str, text: str) -> CallFailed:
    if parsing.is_refusal(text):
        return CallFailed("refusal", f"{FAILURES['refusal']}: {text[:200]!r}")
    return Unreadable(f"no readable {outputs} in the reply {text[:200]!r}", text)
