"""The source of a user's method, which a run keeps so that someone else can repeat it."""

import ast
import inspect
import linecache
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.util import resolve_name
from pathlib import PurePath
from types import FunctionType, ModuleType
from typing import Any

from programs.custom.files import OUR_PACKAGES, is_users


def sources_of(definitions: Iterable[Any]) -> dict[str, str]:
    """The files that hold these functions and classes, and the user's files that those import, by import path.

    The cells of a notebook that hold the functions are joined into `notebook.py`.
    """
    sources: dict[str, str] = {}
    cells: dict[str, None] = {}
    for definition in definitions:
        if (module := inspect.getmodule(definition)) and _file_of(module):
            _add(module, sources)
        elif isinstance(definition, FunctionType):
            cells["".join(linecache.getlines(definition.__code__.co_filename))] = None
    notebook = "".join(f"# %%\n{cell}\n" for cell in cells if cell)
    return sources | ({"notebook.py": notebook} if notebook else {})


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
