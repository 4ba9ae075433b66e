"""Gives an output the type that its field declares."""

import json
import re
from collections.abc import Mapping
from enum import Enum
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import dspy
from dspy.adapters.utils import parse_value
from pydantic import TypeAdapter

from backends.calls import Slot
from backends.prompting.parsing import read_value

_NUMBER = re.compile(r"(?<![\w.])[-+]?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?=\.\d))(?:\.\d+)?(?:e[-+]?\d+)?", re.IGNORECASE)
_NUMERALS = "zero one two three four five six seven eight nine ten eleven twelve".split()


def bare(annotation: Any) -> Any:
    """Without `| None` and constraints."""
    if get_origin(annotation) is Annotated:
        return bare(get_args(annotation)[0])
    members = [member for member in get_args(annotation) if member is not type(None)]
    return bare(members[0]) if get_origin(annotation) in (Union, UnionType) and len(members) == 1 else annotation


def choices_of(annotation: Any) -> dict[str, Any]:
    """The values by their spelling, for a type that has only a few."""
    if annotation is bool:
        return {"Yes": True, "No": False}
    if isinstance(annotation, type) and issubclass(annotation, Enum):
        return {member.value if isinstance(member.value, str) else member.name: member for member in annotation}
    return {str(value): value for value in get_args(annotation)} if get_origin(annotation) is Literal else {}


def is_list(annotation: Any) -> bool:
    return list in (annotation, get_origin(annotation))


def type_hint(annotation: Any) -> str:
    """The type in words for a model. Empty for text."""
    kind = bare(annotation)
    if is_list(kind):
        return type_hint(_item(kind))
    if _is_text(kind):
        return ""
    if choices := choices_of(kind):
        return " or ".join(choices)
    numbers = {int: "a whole number, in digits", float: "a number, in digits"}
    return numbers.get(kind) or f"JSON on one line, of the schema {json.dumps(TypeAdapter(kind).json_schema())}"


def typed(signature: type[dspy.Signature], values: Mapping[str, Any]) -> dict[str, Any]:
    """Raises ValueError, naming the output, if one does not fit its type."""
    found = dict(values)
    for name in values.keys() & signature.output_fields.keys():
        field = signature.output_fields[name]
        try:
            found[name] = _converted(values[name], field.annotation)
            if field.metadata:
                constrained: Any = Annotated[field.annotation, *field.metadata]
                TypeAdapter(constrained).validate_python(found[name])
        except (ValueError, TypeError) as error:
            raise ValueError(f"{name} ({type_hint(field.annotation) or 'text'})") from error
    return found


def _converted(value: Any, annotation: Any) -> Any:
    kind = bare(annotation)
    if value is None or _is_text(kind):
        return value
    if value == "None" and type(None) in get_args(annotation):
        return None
    if is_list(kind):
        return [_converted(item, _item(kind)) for item in _items(value, _item(kind))]
    if choices := choices_of(kind):
        text = str(value)
        return choices[text if text in choices else read_value(text, Slot("", "", "choice", choices=tuple(choices)))]
    if kind in (int, float):
        return TypeAdapter(kind).validate_python(_number(str(value)))
    return parse_value(value, kind)


def _items(value: Any, kind: Any) -> list[Any]:
    items = list(value) if isinstance(value, list) else read_value(value, Slot("", "", "list"))
    if len(items) == 1 and bare(kind) in (int, float):
        return re.split(r"\s*[,;]\s*", items[0].strip("[]")) if items[0] != "[]" else []
    if len(items) == 1 and not _is_text(bare(kind)) and items[0].startswith("["):
        return list(parse_value(items[0], list))
    return list(items)


def _number(text: str) -> str:
    """The only number in the text. Of "2 or 3", neither is guessed."""
    text = text.replace("\N{MINUS SIGN}", "-")
    found = {number.replace(",", "") for number in _NUMBER.findall(text)}
    found = found or {str(_NUMERALS.index(word)) for word in re.findall(r"[\w-]+", text.lower()) if word in _NUMERALS}
    if len(found) != 1:
        raise ValueError("not one number")
    return found.pop()


def _item(kind: Any) -> Any:
    return (*get_args(kind), str)[0]


def _is_text(kind: Any) -> bool:
    return kind in (str, Any, dspy.Reasoning) or (get_origin(kind) in (Union, UnionType) and str in get_args(kind))
