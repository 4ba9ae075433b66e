"""compilation.json and calls.jsonl, by which a repeated command neither redoes its work nor forgets its cost."""

import json
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from backends.budget import Budget, read_log, total
from eval.files import write_json
from eval.records import fingerprint
from eval.runs.store import RunFolder

FILE = "compilation.json"


class Ledger(Budget):
    """A budget that logs each call as it is made, so that a kill loses none."""

    _timing = threading.Lock()

    def open(self, folder: RunFolder, identity: str) -> dict[str, Any] | None:
        """Go on from earlier starts with this identity. Returns the content of prompts.json, if one finished it."""
        stored, prompts = read_json(folder.path / FILE), read_json(folder.path / "prompts.json")
        self._folder, self._identity, self._logged_at = folder, identity, time.monotonic()
        self._stored: dict[str, Any] = stored if stored.get("identity") == identity else {"identity": identity}
        if self._stored.get("finished") == fingerprint(prompts):
            return prompts
        write_json(folder.path / FILE, self._stored)
        return None

    def reserve(self, most: float, again: bool = False) -> None:
        super().reserve(most, again)
        self.log(calls=int(not again))

    def log(self, **line: Any) -> None:
        """A folder may be compiled into under several settings, so each line names its own."""
        with self._timing:
            last, self._logged_at = self._logged_at, time.monotonic()
            super().log(**line, compilation=self._identity[:12], seconds=round(self._logged_at - last, 4))

    def spent(self) -> dict[str, Any]:
        """By all starts together. A stored compilation.json may hold what starts without a log have spent."""
        self.log()
        earlier = self._stored.get("spent", {"calls": 0, "cost": 0.0, "seconds": 0.0})
        lines = [line for line in read_log(self._folder.calls) if line.get("compilation") == self._identity[:12]]
        return {
            "calls": earlier["calls"] + sum(line.get("calls", 0) for line in lines),
            "cost": total([earlier["cost"], *(line.get("paid", 0.0) for line in lines)]),
            "seconds": round(earlier["seconds"] + sum(line["seconds"] for line in lines), 1),
        }

    def finish(self, prompts: Mapping[str, Any]) -> None:
        """`prompts` is what was written to prompts.json."""
        write_json(self._folder.path / FILE, self._stored | {"finished": fingerprint(prompts)})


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
