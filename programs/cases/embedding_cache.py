"""Values that are costly to work out, kept on disk and fetched many at a time."""

import sqlite3
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from typing import TypeVar

from tqdm import tqdm

from backends.cache import cache_folder
from backends.errors import StopRun

Item = TypeVar("Item")
_KEYS_A_QUERY = 900


def stored_or_computed(
    kind: str, items: Mapping[str, Item], work: Callable[[Sequence[Item]], Sequence[bytes]], batch: int, title: str = ""
) -> dict[str, bytes]:
    """The value of each item, by its key. Each batch is stored as it is done, so an interruption loses little."""
    file = cache_folder() / "cases.db"
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    keys = list(items)
    found: dict[str, bytes] = {}
    try:
        with closing(sqlite3.connect(file, timeout=60)) as store:
            with suppress(PermissionError):
                file.chmod(0o600)  # It holds the paths of the cases' files.
            store.execute("CREATE TABLE IF NOT EXISTS memo (kind TEXT, key TEXT, value BLOB, PRIMARY KEY (kind, key))")
            for start in range(0, len(keys), _KEYS_A_QUERY):
                part = keys[start : start + _KEYS_A_QUERY]
                query = f"SELECT key, value FROM memo WHERE kind = ? AND key IN ({','.join('?' * len(part))})"
                found.update(store.execute(query, [kind, *part]))
            missing = [key for key in keys if key not in found]
            quiet = not title or len(missing) <= batch
            for start in tqdm(range(0, len(missing), batch), title, unit="batch", mininterval=5, disable=quiet):
                part = missing[start : start + batch]
                found.update(zip(part, work([items[key] for key in part]), strict=True))
                with store:
                    store.executemany("REPLACE INTO memo VALUES (?, ?, ?)", [(kind, key, found[key]) for key in part])
    except sqlite3.Error as error:
        raise StopRun(f"{file} cannot be used ({error}). Delete it, or point MCCOT_CACHE elsewhere.") from error
    return found
