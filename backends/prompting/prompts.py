"""Writes a signature and its inputs as a plain prompt, with none of the field markers that small models trip over."""

import re
from collections.abc import Mapping, Sequence, Sized
from enum import Enum
from typing import Any, get_args

import dspy
from dspy.adapters import Prompt
from dspy.lm15 import Message, TextPart

from backends.calls import Slot
from backends.prompting.message_images import MARK, arranged, captions_in, groups_in, joined, named
from backends.prompting.values import bare, choices_of, is_list, type_hint

_LOCAL_LIST_ITEMS = 5
_EMBEDDED_IMAGE = re.compile(
    r"<<CUSTOM-TYPE-START-IDENTIFIER>>.*?<<CUSTOM-TYPE-END-IDENTIFIER>>|data:image/[\w.+-]+;base64,[\w+/=]+", re.DOTALL
)


def label_of(name: str) -> str:
    return name.replace("sub_", "sub-").replace("_", " ").capitalize()


def form_of(signature: type[dspy.Signature], first_limit: int = 0, further_limit: int = 0) -> tuple[Slot, ...]:
    """The signature's outputs, with the token limit of the first and of each further field or list item."""
    slots: list[Slot] = []
    for name, field in signature.output_fields.items():
        label, annotation = label_of(name), field.annotation
        if choices := choices_of(annotation):
            slots.append(Slot(name, label, "choice", choices=tuple(choices)))
        elif bare(annotation) is bool:  # As an optional output, its "No" would read as "not needed".
            slots.append(Slot(name, label, "choice", choices=("Yes", "No", "None")))
        elif is_list(annotation):
            slots.append(Slot(name, label, "list", further_limit, max_items=_LOCAL_LIST_ITEMS))
        elif type(None) in get_args(annotation):
            slots.append(Slot(name, label, "optional", further_limit))
        else:
            slots.append(Slot(name, label, "text", further_limit if slots else first_limit))
    return tuple(slots)


def image_fields(signature: type[dspy.Signature]) -> list[str]:
    def holds_images(annotation: Any) -> bool:
        return annotation is dspy.Image or any(map(holds_images, get_args(annotation)))

    return [name for name, field in signature.input_fields.items() if holds_images(field.annotation)]


def images_of(signature: type[dspy.Signature], inputs: Mapping[str, Any]) -> list[tuple[str, ...]]:
    """Going by the values, since a signature such as "image, question -> answer" declares no types."""
    return [group for name in signature.input_fields for group in groups_in(inputs.get(name))]


def is_given(value: Any) -> bool:
    """False and 0 are values. None, and text or a list with nothing in it, are not."""
    return value is not None and not (isinstance(value, Sized) and len(value) == 0)


def description_of(signature: type[dspy.Signature], name: str) -> str:
    """Empty where DSPy filled in its placeholder."""
    text: str = signature.fields[name].json_schema_extra["desc"]
    return "" if text == f"${{{name}}}" else text


def is_prose(form: Sequence[Slot]) -> bool:
    return len(form) == 1 and form[0].kind == "text"


def write_prompt(
    signature: type[dspy.Signature],
    demos: Sequence[Mapping[str, Any]],
    inputs: Mapping[str, Any],
    *,
    layout: bool,
    join: bool = False,
    describe: bool = False,
) -> Prompt:
    """Images without a mark come first, since calls share them.

    `layout` spells out the labels to reply with, `join` puts all images into one, and `describe` adds the
    descriptions of fields that the layout does not give.

    Demos are shown without their images: several models take only one, and compiled prompts store none.
    """
    form = form_of(signature)
    opening = ["\n".join([signature.instructions, *_legend(signature, layout and not is_prose(form), describe)])]
    if layout and not is_prose(form):
        opening.append(_layout(signature, form))
    # Small models obey what they read last: with the question there, they would answer it whatever the instruction.
    # A dictated reply needs no such help, and with the instruction first, its calls share a longer beginning.
    closing = [opening.pop()] if layout and is_prose(form) and "question" in signature.input_fields else []

    def request(values: Mapping[str, Any]) -> str:
        return clean("\n\n".join([*opening, _fields(signature, values), *closing]).strip())

    messages = []
    for demo in demos:
        if all(slot.name in demo for slot in form):
            messages.append(Message.user(named(request(demo))))
            messages.append(Message.assistant(clean(_outputs(form, demo))))
            opening = []
    text, images = request(inputs), images_of(signature, inputs)
    if join:
        text = f"The picture is made of {sum(map(len, images))} numbered images.\n\n{named(text)}"
        images = [(joined(tuple(images)),)]
    # A caption or a finding may quote a mark, but the image belongs at the question's own.
    question = clean(_line("question", inputs.get("question"))).strip()
    marks_from = max(text.rfind(question), 0) if MARK.search(question) else 0
    return Prompt(messages=(*messages, Message.user(tuple(arranged(text, images, marks_from)))))


def _legend(signature: type[dspy.Signature], laid_out: bool, describe: bool) -> list[str]:
    lines = []
    for name, field in (signature.input_fields if laid_out else signature.fields).items():
        hint = (
            type_hint(field.annotation) if name in signature.output_fields and not choices_of(field.annotation) else ""
        )
        if text := ", as ".join(filter(None, [description_of(signature, name) * describe, hint])):
            lines.append(
                f"{label_of(name)} means: {text}"
                if name in signature.input_fields
                else f"Give the {label_of(name).lower()}: {text}"
            )
    return lines


def transcript(prompt: Prompt) -> str:
    """The prompt as a step records it."""
    turns = [
        "\n".join(part.text if isinstance(part, TextPart) else "[image]" for part in message.parts)
        for message in prompt.messages
    ]
    if len(turns) == 1:
        return turns[0]
    return "\n\n".join(f"[{message.role}]\n{text}" for message, text in zip(prompt.messages, turns, strict=True))


def as_text(value: Any) -> str:
    if isinstance(value, bool):
        return "Yes" if value else "No"
    if isinstance(value, Enum):
        return value.value if isinstance(value.value, str) else value.name
    if isinstance(value, Mapping):
        return "".join(f"\n- {key}: {as_text(item)}" for key, item in value.items())
    if isinstance(value, (list, tuple)):
        return "".join(f"\n{number}. {as_text(item)}" for number, item in enumerate(value, 1))
    return "none" if value is None else str(value)


def _line(name: str, value: Any) -> str:
    text = as_text(value)
    return f"{label_of(name)}:{text if text.startswith(chr(10)) else ' ' + text}"


def _fields(signature: type[dspy.Signature], values: Mapping[str, Any]) -> str:
    images = image_fields(signature)
    texts = [name for name in signature.input_fields if name not in images and not groups_in(values.get(name))]
    captions = captions_in([values.get(name) for name in signature.input_fields])
    return "\n".join([*captions, *(_line(name, values[name]) for name in texts if is_given(values.get(name)))])


def _outputs(form: Sequence[Slot], values: Mapping[str, Any]) -> str:
    if is_prose(form):
        return as_text(values[form[0].name])
    return "\n".join(_line(slot.name, values[slot.name]) for slot in form)


def _layout(signature: type[dspy.Signature], form: Sequence[Slot]) -> str:
    lines = ["Reply in this layout, with each label at the start of a line:"]
    for slot in form:
        description = description_of(signature, slot.name) or f"the {slot.label.lower()}"
        if kind := type_hint(signature.output_fields[slot.name].annotation):
            description += f", as {kind}"
        hint = {
            "text": description,
            "optional": f'{description}, or "none" if not needed',
            "choice": " or ".join(slot.choices),
            "list": f"{description}, numbered, one on each line",
        }[slot.kind]
        lines.append(f"{slot.label}: <{hint}>")
    return "\n".join(lines)


def clean(text: str) -> str:
    """Optimisers quote examples, images included, into text. And no provider accepts a lone surrogate."""
    return _EMBEDDED_IMAGE.sub("[image]", text).encode("utf-8", "replace").decode()
