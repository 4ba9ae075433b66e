"""Silences a library's warnings in one thread. `warnings.catch_warnings` swaps state that all threads share."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_quiet = ContextVar("quiet", default=False)
_lock = threading.Lock()


class _WhileQuiet(type):
    def __subclasscheck__(cls, subclass: type) -> bool:
        return _quiet.get()


class _Silenced(Warning, metaclass=_WhileQuiet):
    """As a filter's category it matches every warning inside `quietly`, and none outside."""


@contextmanager
def quietly() -> Iterator[None]:
    with _lock:
        if not warnings.filters or warnings.filters[0][2] is not _Silenced:
            warnings.simplefilter("ignore", _Silenced)
    token = _quiet.set(True)
    try:
        yield
    finally:
        _quiet.reset(token)
