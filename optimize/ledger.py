"""compilation.json, by which a repeated command neither redoes its work nor forgets its cost."""

import json
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from backends.budget import Budget
from eval.files import write_json
from eval.records import fingerprint

FILE = "compilation.json"


class Ledger(Budget):
    """A budget that writes down each call as it is made, so that a kill loses none."""

    def open(self, folder: Path, identity: str) -> dict[str, Any] | None:
        """Go on from earlier starts with this identity. Returns the content of prompts.json, if one finished it."""
        stored, prompts = read_json(folder / FILE), read_json(folder / "prompts.json")
        self._file, self._identity, self._started = folder / FILE, identity, time.monotonic()
        self._writing = threading.Lock()
        self._stored = stored if stored.get("identity") == identity else {}
        return prompts if self._stored.get("finished") == fingerprint(prompts) else None

    def reserve(self, most: float, again: bool = False) -> None:
        super().reserve(most, again)
        self.write()

    def settle(self, most: float, cost: float | None) -> None:
        super().settle(most, cost)
        self.write()

    def spent(self) -> dict[str, Any]:
        """By all starts together."""
        earlier = self._stored.get("spent", {"calls": 0, "cost": 0.0, "seconds": 0.0})
        return {
            "calls": earlier["calls"] + self.calls,
            "cost": None if self.unpriced_calls or earlier["cost"] is None else earlier["cost"] + self.cost,
            "seconds": round(earlier["seconds"] + time.monotonic() - self._started, 1),
        }

    def write(self, finished: Mapping[str, Any] | None = None) -> None:
        """`finished` is what was written to prompts.json, unless another start could do better."""
        with self._writing:
            done = finished and fingerprint(finished)
            write_json(self._file, {"identity": self._identity, "spent": self.spent(), "finished": done})


def default_folder(name: str, identity: str) -> Path:
    """The folder under runs/ that holds this compilation, or else a new one."""
    begun = (file.parent for file in sorted(Path("runs").glob(f"compiled-*/{FILE}")))
    new = Path("runs", f"compiled-{name}-{identity[:8]}")
    return next((folder for folder in begun if read_json(folder / FILE).get("identity") == identity), new)


def read_json(file: Path) -> dict[str, Any]:
    """Empty if the file is missing or damaged."""
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(file.read_bytes()))
    return {}
