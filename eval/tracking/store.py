"""The MLflow store, reached through clients of its own, so that a caller's URI, run and experiment stay as they are."""

import json
import math
import os
import re
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

from filelock import FileLock
from mlflow import MlflowClient, MlflowException
from mlflow.entities import Metric, Param, Run, RunTag, TraceInfo, ViewType
from mlflow.tracing.client import TracingClient

from backends.redaction import redact
from backends.routed.addresses import proxy_exemption
from eval.tracking.settings import SQLITE, sqlite_file, tracking_uri

_LONGEST_PARAM = 6000


@contextmanager
def opened() -> Iterator["Store"]:
    """Processes take turns at a SQLite store, which they would damage or lock."""
    with ExitStack() as stack:
        if file := sqlite_file():
            stack.enter_context(FileLock(f"{file}.lock"))
            if not file.exists():
                _create(file)
        os.environ.update(proxy_exemption(tracking_uri()))
        yield Store(tracking_uri())


def _create(file: Path) -> None:
    """Built aside, so that a kill cannot leave a store with half its tables."""
    for leftover in file.parent.glob(f"{file.name}.draft*"):
        leftover.unlink()
    draft = file.with_name(f"{file.name}.draft-{uuid4().hex[:8]}")  # MLflow remembers each name that it has set up.
    draft.touch(0o600)
    MlflowClient(f"{SQLITE}{draft}").search_experiments()
    draft.rename(file)


class Store:
    def __init__(self, uri: str) -> None:
        self.uri = uri
        self.client = MlflowClient(uri, uri)
        # The other ways to write a trace go to the process's own store and collector, and hide their failures.
        self.tracing = TracingClient(uri)
        self.is_served = uri.startswith(("http://", "https://", "databricks"))
        self.artifacts = ((sqlite_file() or Path("mlflow.db")).parent / "mlruns").absolute()
        """Where files go unless a server keeps them."""

    def experiment(self, name: str) -> str:
        """Its id. It is made or restored if need be."""
        if found := self.client.get_experiment_by_name(name):
            if found.lifecycle_stage == "deleted":
                self.client.restore_experiment(found.experiment_id)
            if self._takes_files(found.artifact_location):
                return str(found.experiment_id)
            self.client.rename_experiment(found.experiment_id, f"{name} (earlier {found.experiment_id})")
        if self.is_served:
            return str(self.client.create_experiment(name))
        self.artifacts.mkdir(0o700, exist_ok=True)
        (place := self.artifacts / uuid4().hex[:8]).mkdir(0o700)
        return str(self.client.create_experiment(name, str(place)))

    def _takes_files(self, location: str) -> bool:
        """An experiment's place for files is fixed. It is no use behind an absent server, or after the store moved."""
        there = Path(location.removeprefix("file://"))
        here = self.artifacts / there.name
        moved = there.parent.name == here.parent.name and here.is_dir() and here.resolve() != there.resolve()
        return self.is_served or not (moved or location.startswith("mlflow-artifacts:"))

    def runs(self, experiments: Sequence[str], tag: str, value: str, view: int = ViewType.ACTIVE_ONLY) -> list[Run]:
        """The newest first."""
        return list(_every(partial(self.client.search_runs, list(experiments), f"tags.`{tag}` = '{value}'", view)))

    def traces(self, run: Run) -> list[TraceInfo]:
        made_there = f"metadata.`mlflow.sourceRun` = '{run.info.run_id}'"
        where = {"locations": [run.info.experiment_id], "filter_string": made_there}
        search = partial(self.client.search_traces, **where, include_spans=False, max_results=500)
        return [trace.info for trace in _every(search)]

    @contextmanager
    def writing(self, run: Run) -> Iterator[None]:
        """The run ends as finished or failed, and is never left running."""
        status = "FAILED"
        try:
            yield
            status = "FINISHED"
        finally:
            self.client.update_run(run.info.run_id, status)

    def set_tags(self, run: Run, tags: Mapping[str, str]) -> None:
        changed = [RunTag(name, value) for name, value in tags.items() if run.data.tags.get(name) != value]
        self.client.log_batch(run.info.run_id, tags=changed, synchronous=True)
        run.data.tags.update(tags)

    def set_values(self, run: Run, params: Mapping[str, str], metrics: Mapping[str, Any]) -> None:
        """MLflow lets no parameter change, so a new value becomes a tag. An unknown metric is never logged as zero."""
        logged, tags, now = run.data, run.data.tags, int(time.time() * 1000)
        changed = [
            name for name in params if tags.get(f"now.{name}", logged.params.get(name)) not in (None, params[name])
        ]
        self.set_tags(run, {f"now.{name}": params[name] for name in changed})
        values = {name: math.nan for name in logged.metrics if name in metrics}
        values |= {name: float(value) for name, value in metrics.items() if isinstance(value, (int, float))}
        self.client.log_batch(
            run.info.run_id,
            [Metric(name, value, now, 0) for name, value in values.items() if logged.metrics.get(name) != value],
            [Param(name, value) for name, value in params.items() if name not in logged.params],
            synchronous=True,
        )

    def put_json(self, run: Run, name: str, value: Any, indent: int | None = None) -> None:
        self.client.log_text(run.info.run_id, encodable(json.dumps(value, ensure_ascii=False, indent=indent)), name)

    def erase(self, runs: Sequence[Run]) -> None:
        """MLflow only marks a run as deleted, so its traces and files go first."""
        for run in runs:
            ids = [trace.trace_id for trace in self.traces(run)]
            for start in range(0, len(ids), 100):
                self.client.delete_traces(run.info.experiment_id, trace_ids=ids[start : start + 100])
            if self.is_served:
                for file in self.client.list_artifacts(run.info.run_id):
                    with suppress(MlflowException):
                        self.client.log_text(run.info.run_id, "", file.path)
            for place in self.artifacts.glob(f"*/{run.info.run_id}"):
                shutil.rmtree(place)
            self.client.delete_run(run.info.run_id)
        if file := sqlite_file():  # SQLite leaves deleted text in its free pages.
            with closing(sqlite3.connect(file)) as database:
                database.execute("VACUUM")


def _every(search: Callable[..., Any]) -> Iterator[Any]:
    yield from (page := search())
    while page.token:
        yield from (page := search(page_token=page.token))


def as_params(values: Mapping[str, Any]) -> dict[str, str]:
    return {
        re.sub(r"[^\w.-]", "_", name): encodable(redact(str(value)))[:_LONGEST_PARAM]
        for name, value in values.items()
        if value is not None
    }


def encodable(text: str) -> str:
    """A reply can hold half of a character."""
    return text.encode("utf-8", "replace").decode()
