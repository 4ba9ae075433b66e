"""What a compilation's folder remembers, so that repeating the command neither redoes its work nor forgets its cost."""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from backends.budget import Budget
from eval.files import write_json
from eval.records import fingerprint

_NOTHING = {"calls": 0, "cost": 0.0, "seconds": 0.0}


class Ledger:
    """`identity` is a hash of all that decides the prompts. Under another, the folder starts afresh."""

    def __init__(self, prompts_file: Path, identity: str, budget: Budget) -> None:
        self._file, self._identity, self._budget = prompts_file.with_name("compilation.json"), identity, budget
        self._started = time.monotonic()
        self._prompts, stored = _read(prompts_file), _read(self._file)
        self._is_new = not stored
        self._stored = stored if stored.get("identity") == identity else {}
        self._earlier = self._stored.get("spent", _NOTHING)

    @property
    def finished(self) -> dict[str, Any] | None:
        """The content of prompts.json, if that is the whole result of this very compilation."""
        return self._prompts if self._stored.get("finished") == fingerprint(self._prompts) else None

    def inherit(self, stages: Mapping[str, Any], scores: Mapping[str, Any]) -> None:
        """Prompts from a release that kept no ledger are this compilation's if it has come to the same result."""
        metrics = self._prompts.get("metrics", {})
        if self._is_new and self._prompts.get("stages") == stages and scores.items() <= metrics.items():
            self._earlier = {name: metrics.get(name, nothing) for name, nothing in _NOTHING.items()}

    def spent(self) -> dict[str, Any]:
        """By all starts together."""
        earlier, budget = self._earlier, self._budget
        return {
            "calls": earlier["calls"] + budget.calls,
            "cost": None if budget.unpriced_calls or earlier["cost"] is None else earlier["cost"] + budget.cost,
            "seconds": round(earlier["seconds"] + time.monotonic() - self._started, 1),
        }

    def close(self, finished: Mapping[str, Any] | None) -> None:
        """`finished` is what was written to prompts.json, unless another start could do better."""
        stored = {"identity": self._identity, "spent": self.spent(), "finished": finished and fingerprint(finished)}
        write_json(self._file, stored)


def _read(file: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(file.read_bytes()))
    return {}
