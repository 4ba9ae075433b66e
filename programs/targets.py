"""From a `method` config to the object that it names."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pkgutil import resolve_name
from typing import Any, get_type_hints

import dspy
from pydantic import PydanticSchemaGenerationError

from backends.errors import UserError
from backends.validation import parse
from programs.custom.method import CustomMethod
from programs.method import Method
from programs.stage import Stage


def is_shipped(target: str) -> bool:
    return target.startswith("programs.")


def locate(target: str) -> Any:
    try:
        try:
            found = resolve_name(target)
        except AttributeError:  # That form hides why a module inside a package cannot be imported.
            found = resolve_name(":".join(target.rsplit(".", 1)))
    except Exception as error:  # Importing runs the user's code.
        raise UserError(
            f"The method {target} cannot be imported ({type(error).__name__}: {error}). For the class or function X "
            "in the file mine.py of the working directory, write method=mine.X."
        ) from error
    if not callable(found):
        raise UserError(f"{target} is no class, DSPy module or function. Name one in it, as in method=mine.X.")
    return found


def arguments_of(target: Any) -> set[str] | None:
    """The names of the settings that `target` takes. None if it takes any."""
    if isinstance(target, dspy.Module) or (isinstance(target, type) and issubclass(target, dspy.Signature)):
        return set()
    if isinstance(target, type) and target.__init__ in (dspy.Module.__init__, object.__init__):  # type: ignore[misc]
        return set()
    parameters = list(inspect.signature(_maker(target)).parameters.values())[isinstance(target, type) :]
    return None if any(own.kind == own.VAR_KEYWORD for own in parameters) else {own.name for own in parameters}


def default_of(target: Any, argument: str) -> Any:
    return inspect.signature(_maker(target)).parameters[argument].default


def instantiate(
    target: Any, settings: Mapping[str, Any], handed: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """A class is made with the arguments, and a function gets them with each call. Only `settings` are checked."""
    _check(target, settings)
    arguments = {**settings, **(handed or {})}
    if not isinstance(target, type):
        return partial(target, **arguments) if arguments else target
    if issubclass(target, dspy.Signature):
        return dspy.Predict(target)
    try:
        inspect.signature(_maker(target)).bind(None, **arguments)
    except TypeError as error:
        raise UserError(f"{target.__name__} cannot be made: {error}. Give it as +method.NAME=VALUE.") from None
    made: Callable[..., Any] = target(**arguments)
    return made


def as_method(made: Callable[..., Any]) -> Method:
    if isinstance(made, Method) and all(isinstance(predictor, Stage) for predictor in made.predictors()):
        return made
    return CustomMethod(made)


def _maker(target: Any) -> Any:
    return target.__init__ if isinstance(target, type) else target  # type: ignore[misc]


def _check(target: Any, arguments: Mapping[str, Any]) -> None:
    if not arguments:
        return
    taken = arguments_of(target)
    if taken is not None and (unknown := sorted(set(arguments) - taken)):
        raise UserError(
            f"There is no setting method.{unknown[0]}. This method takes: {', '.join(sorted(taken)) or 'none'}."
        )
    shipped = is_shipped(f"{target.__module__}.")
    # Annotations that cannot be resolved or checked are the user's own affair.
    with suppress(NameError, PydanticSchemaGenerationError):
        for name, kind in get_type_hints(_maker(target), include_extras=True).items():
            if name in arguments and not isinstance(arguments[name], Method):
                if shipped or (kind in (int, float, bool) and arguments[name] is not None):
                    parse(kind, arguments[name], f"method.{name}", strict=shipped or isinstance(arguments[name], str))
