"""Model replies kept on disk, for reuse across runs."""

import json
import os
import sqlite3
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import diskcache

from backends.budget import read_log
from backends.calls import NEXT_REPLY
from backends.errors import UserError

SIZE_LIMIT = 4 * 2**30
_TELLING_LENGTH = 40
"""A shorter reply, such as "Yes", is known to be a step's only by its numbers of tokens."""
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
            folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder.mkdir(mode=0o700, exist_ok=True)
            with suppress(FileExistsError):  # Opening and closing a database that is in use would drop its locks.
                (folder / "cache.db").touch(mode=0o600, exist_ok=False)
            with suppress(PermissionError, FileNotFoundError):  # Earlier releases let everyone read them.
                for path in (folder, *folder.iterdir()):
                    path.chmod(path.stat().st_mode & 0o700)
            self._store = diskcache.Cache(str(folder), size_limit=SIZE_LIMIT, timeout=10, disk_min_file_size=2**30)
        except _TROUBLE as error:
            remedy = "Make sure that its disk has free space and that you may write there"
            if type(error) is sqlite3.DatabaseError:
                remedy = "It is damaged: move the folder aside"
            raise UserError(
                f"The reply cache in {folder} cannot be opened ({error}). {remedy}, point MCCOT_CACHE elsewhere, or "
                "pass cache=false."
            ) from error

    def get(self, key: str) -> dict[str, Any] | None:
        with suppress(*_TROUBLE):
            reply: dict[str, Any] | None = json.loads(self._store.get(key, "null"))
            return reply
        return None

    def put(self, key: str, reply: dict[str, Any]) -> None:
        with suppress(*_TROUBLE):
            self._store.set(key, json.dumps(reply))

    def keys_of(self, steps: Iterable[Mapping[str, Any]]) -> set[str]:
        """Of the replies that these steps hold. Those of earlier releases name no keys, so their text is looked for."""
        keys: set[str] = set()
        marks: set[Any] = set()
        for step in steps:
            keys.update(step.get("cache_keys", ()))
            if "cache_keys" not in step:
                marks.add((step["reply"], step.get("input_tokens"), step.get("output_tokens")))
                marks.update(text for text in step["reply"].split(NEXT_REPLY) if len(text) >= _TELLING_LENGTH)
        for key in self._store.iterkeys() if marks else ():
            reply = self.get(key) or {}
            if {reply.get("text"), (reply.get("text"), reply.get("input_tokens"), reply.get("output_tokens"))} & marks:
                keys.add(key)
        return keys

    def erase(self, keys: Iterable[str]) -> int:
        """Delete replies so that no file holds their text, and say how many there were."""
        self._store.reset("sqlite_secure_delete", 1)
        with self._store.transact(retry=True):
            deleted = sum(map(self._store.delete, keys))
        self._store.close()
        with closing(sqlite3.connect(Path(self._store.directory) / "cache.db")) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # SQLite's log would still hold their text.
        return deleted


def delete_replies(log: Path, steps: Iterable[Mapping[str, Any]]) -> int:
    """Erase a run's replies from the cache. `log` adds its judge's, and those of questions that a kill cut short."""
    if not (cache_folder() / "replies").exists():
        return 0
    cache = ReplyCache()
    return cache.erase(cache.keys_of(steps) | {line["key"] for line in read_log(log) if "key" in line})
