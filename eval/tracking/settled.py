"""Whether MLflow has a run as it is. A SQLite store is asked directly, since importing MLflow takes seconds."""

import hashlib
import os
import sqlite3
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from eval.records import fingerprint
from eval.runs.store import RunFolder
from eval.tracking.settings import MAX_TRACES

SQLITE = "sqlite:///"
CURRENT = "mccot.current"
CONTENT = "mccot.content"
"""Set last, so that an entry which was left half logged is logged again."""
LOGGED = 'MLflow:      experiment %s, run "%s". To browse: make ui'
_QUERY = """SELECT runs.name FROM runs JOIN experiments USING (experiment_id)
    WHERE experiments.name = ? AND experiments.lifecycle_stage = 'active'
    AND runs.lifecycle_stage = 'active' AND status = 'FINISHED'
    AND run_uuid IN (SELECT run_uuid FROM tags WHERE key = ? AND value = ?)
    AND run_uuid IN (SELECT run_uuid FROM tags WHERE key = ? AND value = 'true')"""


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"{SQLITE}{Path('mlflow.db').absolute()}"


def most_traces(folder: RunFolder, config: Mapping[str, Any]) -> int:
    return config.get("max_traces", MAX_TRACES) if config["traces"] and not folder.manifest["imported"] else 0


def content_of(folder: RunFolder, config: Mapping[str, Any]) -> str:
    digests = []
    for name in ("run.json", "answers.jsonl", "scores.jsonl", "metrics.json"):
        with (folder.path / name).open("rb") as stream:
            digests.append(hashlib.file_digest(stream, "sha256").hexdigest())
    return fingerprint([digests, str(folder.path.absolute()), most_traces(folder, config)])


def settled_name(folder: RunFolder, config: Mapping[str, Any]) -> str | None:
    """The entry's name. None in any doubt, which MLflow then settles."""
    uri = tracking_uri()
    with suppress(sqlite3.Error, OSError):
        if uri.startswith(SQLITE) and (file := Path(uri.removeprefix(SQLITE)).absolute()).is_file():
            with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)) as store:
                values = str(config["experiment"]), CONTENT, content_of(folder, config), CURRENT
                return next((str(name) for (name,) in store.execute(_QUERY, values)), None)
    return None
