"""What tells one user's method from another: hashes of its code, by name, and of its state.

Bytecode is hashed, since a notebook keeps no source file. Comments and layout do not count. Stored runs hold these
hashes, so a change in how an unchanged method is described would keep them from resuming.
"""

import dis
import inspect
import re
import sys
import weakref
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, timedelta
from enum import Enum
from functools import partial
from importlib import import_module, util
from numbers import Number
from pathlib import PurePath
from string import Template
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import dspy
import numpy as np
from PIL.Image import Image

from eval.records import fingerprint
from programs.custom.files import OUR_PACKAGES, is_users
from programs.method import Method

_PLAIN = (str, bytes, Number, type(None), type(...), range, PurePath, Enum, np.generic, date, timedelta)
_MUTATORS = {"append", "appendleft", "extend", "insert", "add", "update", "setdefault", "pop", "remove", "clear"}
_ENTRIES = {"forward", "aforward", "__call__"}
_BOOKKEEPING = {
    dspy.Module: {"callbacks", "_compiled"},
    dspy.Predict: {"traces", "train", "stage", "lm", "sees_history"},
    Method: {"models"},
}
_first_seen: dict[int, dict[str, Any]] = {}
"""By the id of an object: what the attributes that its code writes to held before it ever ran."""


@dataclass
class Identity:
    code: dict[str, str]
    """Of each function, class and global value that the method can reach in the user's own files."""
    state: str
    """Of this object's attributes, or of a function's closure: what sets two of a kind apart."""
    predictors: list[tuple[str, dspy.Predict]]
    """Each with the name that it was found under."""
    makes_predictors: bool
    """Whether some are only made while it answers."""
    definitions: list[Any]
    """The user's functions and classes that it reaches."""


def identity_of(method: Any) -> Identity:
    home = (inspect.getmodule(method if inspect.isroutine(method) else type(method)) or dspy).__name__
    first = _Walk(home.partition(".")[0])
    first.describe(method, "")
    # Counters, logs and memos that the code fills while it answers differ from run to run, and are no edit.
    called = first.names | _ENTRIES | {"", getattr(method, "__name__", "")}
    walk = _Walk(first.home, ignored={name for function, name in first.written if function in called})
    state = fingerprint(walk.describe(method, ""))
    return Identity(
        dict(sorted(walk.code.items())),
        state,
        first.predictors,
        any(map(_makes_predictors, first.names)),
        first.definitions,
    )


@dataclass
class _Walk:
    home: str
    ignored: set[str] = field(default_factory=set)
    names: set[str] = field(default_factory=set)
    """All that the code uses outside its constructors."""
    written: set[tuple[str, str]] = field(default_factory=set)
    """Each name that is written to, after the method that does it. That is "" for a plain function."""
    code: dict[str, str] = field(default_factory=dict)
    predictors: list[tuple[str, dspy.Predict]] = field(default_factory=list)
    definitions: list[Any] = field(default_factory=list)
    _seen: dict[int, Any] = field(default_factory=dict)

    def describe(self, value: Any, name: str) -> Any:
        """`value` as JSON. The code that it reaches goes into `code`."""
        if isinstance(value, _PLAIN):
            return repr(value)
        if isinstance(value, (set, frozenset)):
            return sorted(repr(self.describe(item, name)) for item in value)
        if isinstance(value, tuple):
            return [self.describe(item, f"{name}.{place}") for place, item in enumerate(value)]
        if id(value) in self._seen:
            return getattr(value, "__qualname__", "again") if callable(value) else "again"
        self._seen[id(value)] = value  # Held, so that no other object takes its id.
        if isinstance(value, list):
            return self.describe(tuple(value), name)
        if isinstance(value, Mapping):
            return [[self.describe(key, name), self.describe(item, f"{name}.{key}")] for key, item in value.items()]
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, type):
            return self._class(value)
        return self._instance(value, name)

    def _instance(self, value: Any, name: str) -> Any:
        if isinstance(value, partial):
            return self.describe((value.func, value.args, value.keywords), name)
        if isinstance(value, MethodType):
            return self.describe((value.__func__, value.__self__), name)
        if isinstance(value, property):
            return self.describe(value.fget, name)
        if isinstance(value, re.Pattern):
            return [repr(value.pattern), value.flags]
        if isinstance(value, np.ndarray):
            return fingerprint(repr(value.tolist()) if value.dtype == object else value.tobytes().hex())
        if isinstance(value, dspy.Image):
            return fingerprint(value.url)
        if isinstance(value, dspy.Example):
            return self.describe(value.toDict(), name)
        if wrapped := inspect.getattr_static(value, "__wrapped__", None):  # A cached or a static function.
            return self.describe(value.__wrapped__ if not callable(wrapped) else wrapped, name)
        if isinstance(value, dspy.Predict):
            self.predictors.append((name, value))
        kind = self.describe(type(value), name)
        if isinstance(value, (dspy.Module, SimpleNamespace, Namespace, Template)) or self._is_own(
            type(value).__module__
        ):
            return [kind, self._attributes(value, name)]
        if type(value).__module__.startswith(("pandas", "torch")) and hasattr(value, "shape"):
            return self.describe(np.asarray(value.tolist() if hasattr(value, "tolist") else value), name)
        return self._of_library(value, name) if name.startswith(".") else type(value).__qualname__

    def _of_library(self, value: Any, name: str) -> Any:
        """An attribute such as `str.lower` or a filter, by what it was given. Its inner state may change with use."""
        kind = type(value)
        if inspect.isroutine(value) and hasattr(value, "__qualname__"):
            bound = getattr(value, "__self__", None)
            return [value.__qualname__, repr(bound) if isinstance(bound, _PLAIN) else None]
        if isinstance(value, Image):
            return self.describe(np.asarray(value), name)
        public = {} if kind.__module__.partition(".")[0] in sys.stdlib_module_names else getattr(value, "__dict__", {})
        given = {key: own for key, own in public.items() if key[0] != "_" and isinstance(own, (*_PLAIN, tuple))}
        return [kind.__qualname__, self._members(given, name)] if given else kind.__qualname__

    def _attributes(self, value: Any, name: str) -> dict[str, Any]:
        slots = [key for key in getattr(value, "__slots__", ()) if not key.startswith("__") and hasattr(value, key)]
        members = {**getattr(value, "__dict__", {}), **{key: getattr(value, key) for key in slots}}
        left_out = {key for kind, keys in _BOOKKEEPING.items() if isinstance(value, kind) for key in keys}
        if isinstance(value, dspy.Module) and isinstance(members.get("history"), list):
            left_out.add("history")
        members = {key: item for key, item in members.items() if key not in left_out}
        if self.ignored and id(value) not in _first_seen:
            written = {key: item for key, item in members.items() if key in self.ignored and not _is_blank(item)}
            _first_seen[id(value)] = _Walk(self.home)._members(written, name)
            try:
                weakref.finalize(value, _first_seen.pop, id(value))
            except TypeError:  # It has slots, so it is taken as it is now.
                return self._members(members, name) | _first_seen.pop(id(value))
        return self._members(members, name) | (_first_seen[id(value)] if self.ignored else {})

    def _members(self, members: Mapping[str, Any], name: str) -> dict[str, Any]:
        return {
            key: self.describe(item, f"{name}.{key}")
            for key, item in members.items()
            if key not in self.ignored and (not key.startswith("__") or isinstance(item, FunctionType))
        }

    def _class(self, kind: Any) -> Any:
        if issubclass(kind, dspy.Signature):
            self.definitions.append(kind)
            fields = {name: [repr(own.annotation), repr(own.json_schema_extra)] for name, own in kind.fields.items()}
            return [kind.instructions, list(fields.items())]
        if self._is_own(kind.__module__):
            self.definitions.append(kind)
            members = {key: item for key, item in vars(kind).items() if key not in ("model_config", "_abc_impl")}
            self._note(kind.__qualname__, [self._members(members, ""), self.describe(kind.__bases__, "")])
        return kind.__qualname__

    def _function(self, function: FunctionType) -> Any:
        closure = inspect.getclosurevars(function).nonlocals if function.__closure__ else {}
        closure = {name: value for name, value in closure.items() if name != "__class__"}
        if not self._is_own(function.__globals__.get("__name__", "__main__")):
            wrapped = getattr(function, "__wrapped__", None)  # A library's decorator around the user's function.
            return self.describe(wrapped, "") if wrapped else function.__qualname__
        self.definitions.append(function)
        codes = list(_nested(function.__code__))
        defaults = self.describe((function.__defaults__, function.__kwdefaults__), "")
        self._note(function.__code__.co_qualname, [[_instructions(code) for code in codes], defaults])
        names = list(dict.fromkeys(name for code in codes for name in code.co_names))
        if function.__name__ != "__init__":
            writer = function.__name__ if function.__code__.co_varnames[:1] == ("self",) else ""
            self.written.update((writer, name) for code in codes for name in _written(code))
            self.names.update(names)
        steps = [step for code in codes for step in dis.get_instructions(code)]
        read = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        self._globals(function.__globals__, [name for name in names if name in read], names)
        for module in (step.argval for step in steps if step.opname == "IMPORT_NAME"):
            self._import(module, names)
        return [function.__code__.co_qualname, self._members(closure, "")]

    def _globals(self, scope: Mapping[str, Any], names: list[str], attributes: list[str]) -> None:
        for name in (name for name in names if name in scope and name not in self.ignored):
            value = scope[name]
            if isinstance(value, ModuleType):
                if self._is_own(value.__name__) and vars(value) is not scope and id(vars(value)) not in self._seen:
                    self._seen[id(vars(value))] = value
                    self._globals(vars(value), attributes, attributes)
                    del self._seen[id(vars(value))]
            elif id(value) not in self._seen or isinstance(value, (tuple, frozenset)):
                described = self.describe(value, name)
                if described != getattr(value, "__qualname__", None):
                    self._note(name, described)

    def _import(self, module: str, names: list[str]) -> None:
        """A helper that is imported inside a function counts whether or not that has run yet."""
        with suppress(ImportError, ValueError):  # It fails again, and is reported, when the method runs.
            package = module.partition(".")[0]
            if package not in OUR_PACKAGES and (found := util.find_spec(package)) and is_users(found.origin or ""):
                self._globals(vars(import_module(module)), names, names)

    def _note(self, name: str, content: Any) -> None:
        self.code[name] = fingerprint([self.code.get(name), content])

    def _is_own(self, module: str | None) -> bool:
        package = (module or "__main__").partition(".")[0]
        if package in (*OUR_PACKAGES, "dspy") or package in sys.stdlib_module_names:
            return False
        file = getattr(sys.modules.get(module or ""), "__file__", None)
        return package in (self.home, "__main__") or file is None or is_users(file)


def _is_blank(value: Any) -> bool:
    """As a counter, a log or a memo starts out."""
    if isinstance(value, (dict, list, set)):
        return all(map(_is_blank, value.values() if isinstance(value, dict) else value))
    return not value if isinstance(value, _PLAIN) else not isinstance(value, tuple)


def _makes_predictors(name: str) -> bool:
    kind = vars(dspy).get(name)
    return name == "Stage" or (isinstance(kind, type) and issubclass(kind, dspy.Module))


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _instructions(code: CodeType) -> list[Any]:
    def operand(value: Any) -> str:
        if isinstance(value, frozenset):  # Its order changes from process to process.
            return repr(sorted(map(repr, value)))
        return value.co_name if isinstance(value, CodeType) else repr(value)

    steps = [[step.opname, operand(step.argval)] for step in dis.get_instructions(code)]
    return [code.co_varnames[: code.co_argcount + code.co_kwonlyargcount], steps]


def _written(code: CodeType) -> Iterator[str]:
    """The attributes, globals and outer variables that the code assigns to or fills."""
    steps = list(dis.get_instructions(code))

    def start(step: dis.Instruction) -> tuple[Any, Any] | None:
        return step.positions and (step.positions.lineno, step.positions.col_offset)

    for before, step in zip(steps, steps[1:], strict=False):
        if step.opname == "STORE_ATTR" and before.opname == "LOAD_FAST" and before.argval != "self":
            continue  # Of a local object, such as a prediction.
        if step.opname in ("STORE_GLOBAL", "STORE_ATTR") or (
            step.opname == "STORE_DEREF" and step.argval in code.co_freevars
        ):
            yield step.argval
        elif step.opname == "STORE_SUBSCR" or (
            step.opname in ("LOAD_METHOD", "LOAD_ATTR") and step.argval in _MUTATORS
        ):
            # In `self.seen[key] = ...`, the container is the last name loaded from where the expression starts.
            loads = [
                other
                for other in steps
                if other.offset < step.offset and start(other) == start(step) and other.opname.startswith("LOAD_")
            ]
            if loads and loads[-1].opname in ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR"):
                yield loads[-1].argval
