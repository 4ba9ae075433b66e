"""The types of settings, and pydantic's findings in the words of the command line."""

from functools import cache
from pathlib import PurePath
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, Field, StrictBool, TypeAdapter, ValidationError

from backends.errors import UserError

Parsed = TypeVar("Parsed")

Switch = StrictBool
Whole = Annotated[int, Field(strict=True, ge=0)]
Count = Annotated[int, Field(strict=True, ge=1)]
Amount = Annotated[float, Field(strict=True, ge=0)]
Share = Annotated[float, Field(strict=True, ge=0, le=1)]
Positive = Annotated[float, Field(strict=True, ge=0.001)]
Name = Annotated[
    str,
    BeforeValidator(lambda value: str(value) if type(value) in (int, float) or isinstance(value, PurePath) else value),
]
"""Text, even where Hydra took it for a number, or a caller gave a path."""
VERBATIM = object()
Text = Annotated[Name, VERBATIM]
"""A path or a heading, which is taken from the command line as typed and not by Hydra's grammar."""

_WANTED = {
    "int_type": "a whole number",
    "float_type": "a number",
    "bool_type": "true or false",
    "string_type": "text",
    "list_type": "a list, as in [a,b]",
    "dict_type": "a group of settings",
    "greater_than_equal": "a number from {ge:g} up",
    "less_than_equal": "a number up to {le:g}",
    "literal_error": "{expected}",
}
_adapter = cache(TypeAdapter)


def parse(kind: type[Parsed], value: Any, name: str = "", *, strict: bool | None = None) -> Parsed:
    """`value` as a `kind`. Raises UserError, naming the setting. `name` is where `value` stands among the settings."""
    try:
        parsed: Parsed = _adapter(kind).validate_python(value, strict=strict)  # type: ignore[arg-type]
    except ValidationError as error:
        raise UserError(_explained(error.errors()[0], value, name)) from None
    return parsed


def _explained(problem: Any, value: Any, name: str) -> str:
    path = [name] if name else []
    for part in problem["loc"]:  # It also names the members of unions, which are no settings.
        if isinstance(value, dict) and part in value:
            path.append(str(part))
            value = value[part]
    setting = ".".join(path)
    if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        return f"There is no setting {setting} under these choices. See --help."
    if problem["type"] == "missing":
        return f"The setting {'.'.join([*path, str(problem['loc'][-1])])} is missing."
    if wanted := _WANTED.get(problem["type"]):
        return f"{setting} must be {wanted.format(**problem.get('ctx', {}))}, not {problem['input']!r}."
    return f"{setting} cannot be {problem['input']!r}. {problem['msg']}."
