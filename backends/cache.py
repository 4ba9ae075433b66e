"""Model replies kept on disk, for reuse across runs."""

import json
import os
import sqlite3
from contextlib import suppress
from pathlib import Path
from typing import Any

import diskcache

from backends.errors import UserError

SIZE_LIMIT = 4 * 2**30
# A locked, damaged or full cache costs a repeated call and never an answer.
_TROUBLE = (diskcache.Timeout, sqlite3.Error, OSError, ValueError)


def cache_folder() -> Path:
    """Where replies and unpacked datasets live."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mccot"
    return Path(os.environ.get("MCCOT_CACHE") or default)


class ReplyCache:
    """Replies as JSON text under a hash of the request. Prompts and images are not stored."""

    def __init__(self) -> None:
        folder = cache_folder() / "replies"
        try:
            self._store = diskcache.Cache(str(folder), size_limit=SIZE_LIMIT, timeout=10)
        except _TROUBLE as error:
            raise UserError(
                f"The reply cache in {folder} cannot be opened ({error}). Delete that folder, point MCCOT_CACHE "
                "elsewhere, or pass cache=false."
            ) from error

    def get(self, key: str) -> dict[str, Any] | None:
        with suppress(*_TROUBLE):
            reply: dict[str, Any] | None = json.loads(self._store.get(key, "null"))
            return reply
        return None

    def put(self, key: str, reply: dict[str, Any]) -> None:
        with suppress(*_TROUBLE):
            self._store.set(key, json.dumps(reply))
