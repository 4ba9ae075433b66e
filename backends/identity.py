"""What goes into cache keys, run identities and folder names.

A new field must not orphan what users have paid for. So it counts only where it differs from its default, and its
default must be the behaviour from before it existed.
"""

from collections.abc import Collection
from dataclasses import MISSING, fields
from functools import cache
from typing import Any


def hashed_fields(value: Any, always: Collection[str] = (), never: Collection[str] = ()) -> dict[str, Any]:
    """A dataclass's fields: those in `always`, which were released as hashed, and others that are not at default."""
    return {
        name: getattr(value, name)
        for name, default in _defaults(value.__class__)
        if name in always or (name not in never and getattr(value, name) != default)
    }


@cache
def _defaults(kind: Any) -> list[tuple[str, Any]]:
    return [
        (own.name, own.default if own.default_factory is MISSING else own.default_factory()) for own in fields(kind)
    ]
