"""The source of a user's method, which a run keeps so that someone else can repeat it."""

import ast
import inspect
import linecache
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.util import resolve_name
from pathlib import PurePath
from symtable import symtable
from types import ModuleType
from typing import Any

from programs.custom.files import OUR_PACKAGES, is_users


def sources_of(definitions: Iterable[Any]) -> dict[str, str]:
    """The files that hold these functions and classes, and the user's files that those import, by import path.

    What a notebook defines goes into `notebook.py`.
    """
    sources: dict[str, str] = {}
    in_notebook = set()
    for definition in definitions:
        if (module := inspect.getmodule(definition)) and _file_of(module):
            _add(module, sources)
        elif definition.__module__ == "__main__":
            in_notebook.add(definition.__qualname__.partition(".")[0])
    notebook = _from_notebook(in_notebook) if in_notebook else ""
    return sources | ({"notebook.py": notebook} if notebook else {})


def _from_notebook(names: set[str]) -> str:
    """The latest statements that define these names and all that they use, from IPython's history of cells.

    Whole cells would also start runs when the file is imported, and may hold data.
    """
    statements: list[str] = []
    for cell in getattr(sys.modules["__main__"], "In", ()):
        with suppress(SyntaxError):
            statements += map(ast.unparse, ast.parse(cell).body)
    latest = {name: place for place, own in enumerate(statements) for name in _defined_by(own)}
    kept: set[int] = set()
    while found := {latest[name] for name in names if name in latest} - kept:
        kept |= found
        names = {name for place in found for name in _globals_of(statements[place])}
    return "".join(f"{statements[place]}\n\n" for place in sorted(kept))


def _defined_by(statement: str) -> list[str]:
    with suppress(SyntaxError):  # IPython also records the cells that failed.
        symbols = symtable(statement, "cell", "exec").get_symbols()
        return [own.get_name() for own in symbols if own.is_assigned() or own.is_imported()]
    return []


def _globals_of(statement: str) -> Iterator[str]:
    scopes = [symtable(statement, "cell", "exec")]
    for scope in scopes:
        scopes += scope.get_children()
        yield from (own.get_name() for own in scope.get_symbols() if own.is_global() and own.is_referenced())


def _file_of(module: ModuleType) -> str | None:
    file = getattr(module, "__file__", None) or ""
    is_own = file.endswith(".py") and is_users(file) and module.__name__.partition(".")[0] not in OUR_PACKAGES
    return file if is_own else None


def _add(module: ModuleType, sources: dict[str, str]) -> None:
    if (file := _file_of(module)) is None:
        return
    depth = (module.__spec__.name if module.__spec__ else "").count(".") + 1 + file.endswith("__init__.py")
    if (name := "/".join(PurePath(file).parts[-depth:])) not in sources:
        linecache.checkcache(file)
        sources[name] = "".join(linecache.getlines(file))
        for imported in (module.__package__, *_imports(sources[name], module.__package__)):
            if imported and imported in sys.modules:
                _add(sys.modules[imported], sources)


def _imports(source: str, package: str | None) -> Iterator[str]:
    with suppress(SyntaxError, ImportError):  # The file was edited after it was imported.
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), package)
                yield from (base, *(f"{base}.{alias.name}" for alias in node.names))
