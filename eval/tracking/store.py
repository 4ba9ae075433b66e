"""The MLflow store, reached through clients of its own, so that a caller's URI, run and experiment stay as they are."""

import json
import math
import os
import re
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock
from uuid import uuid4

import mlflow
from filelock import FileLock
from mlflow.entities import Metric, Param, Run, RunStatus, RunTag, ViewType
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.tracing.client import TracingClient

from backends.redaction import redact
from backends.routed.addresses import proxy_exemption
from eval.tracking.database import Database
from eval.tracking.settled import SQLITE, tracking_uri

_LONGEST_PARAM = 6000
_BATCH = 100


@contextmanager
def opened() -> Iterator["Store"]:
    """Processes take turns at a SQLite store, which they would damage or lock."""
    uri, home = tracking_uri(), Path.cwd()
    with ExitStack() as stack:
        if uri.startswith(SQLITE):
            name, mark, options = uri.removeprefix(SQLITE).partition("?")
            file = Path(name).absolute()
            uri, home = f"{SQLITE}{file}{mark}{options}", file.parent
            stack.enter_context(FileLock(f"{file}.lock"))
            if not file.exists():
                _create(file)
        elif exemption := proxy_exemption(uri):
            stack.enter_context(mock.patch.dict(os.environ, exemption))
        store = Store(uri, home)
        if store.database:
            stack.callback(store.database.close)
            store.database.follow_artifacts()
        yield store


def _create(file: Path) -> None:
    """Built aside, so that a kill cannot leave a store with half its tables."""
    for leftover in file.parent.glob(f"{file.name}.draft*"):
        leftover.unlink()
    draft = file.with_name(f"{file.name}.draft-{uuid4().hex[:8]}")  # MLflow remembers each name that it has set up.
    TracingClient(f"{SQLITE}{draft}").store.engine.dispose()
    draft.rename(file)


class Store:
    def __init__(self, uri: str, home: Path) -> None:
        self.uri = uri
        self.client = mlflow.MlflowClient(uri)
        self.tracing = TracingClient(uri)
        # The client would add the caller's active model to metrics, and print addresses when a run ends.
        self._backend = self.tracing.store
        self.database = Database(self._backend.engine, home) if hasattr(self._backend, "engine") else None
        """None behind a tracking server."""

    def experiment(self, name: str) -> str:
        """Its id. It is made or restored if need be."""
        found = self.client.get_experiment_by_name(name)
        if found and found.lifecycle_stage == "deleted":
            self.client.restore_experiment(found.experiment_id)
        if found:
            return str(found.experiment_id)
        made: str = self.client.create_experiment(name)
        if self.database:
            self.database.keep_artifacts_at_home(made)
        return made

    def runs(self, experiment: str, tag: str, value: str, deleted_too: bool = False) -> list[Run]:
        """The newest first."""
        runs, token, view = [], None, ViewType.ALL if deleted_too else ViewType.ACTIVE_ONLY
        while True:
            page = self.client.search_runs([experiment], f"tags.`{tag}` = '{value}'", view, page_token=token)
            runs += page
            if not (token := page.token):
                return runs

    @contextmanager
    def writing(self, run: Run) -> Iterator[Run]:
        """The run ends as finished or failed, and is never left running."""
        status = RunStatus.FAILED
        try:
            moved = self.database and self.database.make_writable(run)
            yield self.client.get_run(run.info.run_id) if moved else run
            status = RunStatus.FINISHED
        finally:
            self._backend.update_run_info(run.info.run_id, status, run.info.end_time or _now(), None)

    def rename(self, run: Run, name: str) -> None:
        self._backend.update_run_info(run.info.run_id, None, None, name)

    def set_tags(self, run: Run, tags: Mapping[str, str]) -> None:
        changed = [RunTag(name, value) for name, value in tags.items() if run.data.tags.get(name) != value]
        if changed:
            self._backend.log_batch(run.info.run_id, [], [], changed)
            run.data.tags.update(tags)

    def set_metrics(self, run: Run, metrics: Mapping[str, Any]) -> None:
        """An unknown value, such as the cost of an unpriced model, is left out and never logged as zero."""
        wanted = {name: float(value) for name, value in metrics.items() if isinstance(value, (int, float))}
        unknown = [name for name, value in metrics.items() if value is None and name in run.data.metrics]
        changed = {name: value for name, value in wanted.items() if run.data.metrics.get(name) != value}
        if self.database:  # A second value would turn the metric's bar chart into a curve.
            self.database.erase(run, ("metrics", "latest_metrics"), [*unknown, *changed])
        else:
            changed |= dict.fromkeys(unknown, math.nan)
        if changed:
            self._backend.log_batch(run.info.run_id, [Metric(*own, _now(), 0) for own in changed.items()], [], [])

    def set_params(self, run: Run, params: Mapping[str, str]) -> None:
        """A server lets no parameter change, so there the new value becomes a tag."""
        logged = dict(run.data.params)
        outdated = [name for name, value in logged.items() if params.get(name) != value]
        if self.database:
            self.database.erase(run, ("params",), outdated)
            logged = {name: value for name, value in logged.items() if name not in outdated}
        else:
            self.set_tags(run, {f"now.{name}": params[name] for name in outdated if name in params})
        new = [Param(name, value) for name, value in params.items() if name not in logged]
        for start in range(0, len(new), _BATCH):
            self._backend.log_batch(run.info.run_id, [], new[start : start + _BATCH], [])

    def put_json(self, run: Run, name: str, value: Any, indent: int | None = None) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch) / name
            with file.open("w", encoding="utf-8", errors="replace") as stream:
                json.dump(value, stream, ensure_ascii=False, indent=indent)
            self._artifacts(run).log_artifact(str(file))

    def get_json(self, run: Run, name: str) -> dict[str, Any]:
        """Empty if the run was left without it."""
        with tempfile.TemporaryDirectory() as scratch:
            try:
                return dict(json.loads(Path(self._artifacts(run).download_artifacts(name, scratch)).read_bytes()))
            except (mlflow.MlflowException, OSError, ValueError):
                return {}

    def _artifacts(self, run: Run) -> Any:
        return get_artifact_repository(run.info.artifact_uri, tracking_uri=self.uri)


def as_params(values: Mapping[str, Any]) -> dict[str, str]:
    return {
        re.sub(r"[^\w.-]", "_", name): encodable(redact(str(value)))[:_LONGEST_PARAM]
        for name, value in values.items()
        if value is not None
    }


def encodable(text: str) -> str:
    """A reply can hold half of a character."""
    return text.encode("utf-8", "replace").decode()


def _now() -> int:
    return int(time.time() * 1000)
