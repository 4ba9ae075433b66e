"""What goes into cache keys, run identities and folder names.

A new field must not orphan what users have paid for. So it counts only where it differs from its default, and its
default must be the behaviour from before it existed.
"""

from collections.abc import Collection
from dataclasses import MISSING, fields
from typing import Any


def hashed_fields(value: Any, always: Collection[str] = (), never: Collection[str] = ()) -> dict[str, Any]:
    """A dataclass's fields: those in `always`, which were released as hashed, and others that are not at default."""
    found = {}
    for own in fields(value):
        default = own.default if own.default_factory is MISSING else own.default_factory()
        if own.name in always or (own.name not in never and getattr(value, own.name) != default):
            found[own.name] = getattr(value, own.name)
    return found
