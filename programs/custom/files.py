"""Which files are a user's own, and which of those a method reads while it answers, such as a file of prompts."""

import hashlib
import inspect
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import dspy

OUR_PACKAGES = ("backends", "eval", "optimize", "programs", "signatures")
_NOT_USERS = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages(), "/proc", "/sys")
_written: set[str] = set()
"""A log or a cache of the method's own changes with each run, and is no edit."""


def is_users(file: str) -> bool:
    return Path(file).is_file() and not any(Path(file).is_relative_to(folder) for folder in _NOT_USERS)


@contextmanager
def files_read() -> Iterator[dict[str, str]]:
    """The SHA-256, by path, of each file that the user's code reads inside the block."""
    _listen()
    files: dict[str, str] = {}
    with dspy.context(files_read=files):
        yield files
    for path in _written.intersection(files):
        del files[path]


@cache
def _listen() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or isinstance(arguments[0], int) or (files := dspy.settings.get("files_read")) is None:
        return
    if not _opened_by_user():
        return
    path = os.path.abspath(os.fsdecode(arguments[0]))
    if arguments[2] & (os.O_WRONLY | os.O_RDWR):
        _written.add(path)
    elif is_users(path):
        with suppress(OSError):  # The user's own call raises it next.
            files[path] = _digest(path, os.stat(path).st_mtime_ns, os.stat(path).st_size)


def _opened_by_user() -> bool:
    """Going outwards from the call to `open`, the user's code comes before ours, and before any import."""
    frame = inspect.currentframe()
    frame = frame and frame.f_back and frame.f_back.f_back
    while frame:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package in (*OUR_PACKAGES, "importlib", "_frozen_importlib", "_frozen_importlib_external", "linecache"):
            return False
        if package not in sys.stdlib_module_names and not frame.f_code.co_filename.startswith(_NOT_USERS):
            return True
        frame = frame.f_back
    return False


@lru_cache(maxsize=1024)
def _digest(path: str, *stamp: int) -> str:
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
