"""The few changes to a store's database for which MLflow has no call."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from mlflow.entities import Run
from mlflow.utils.file_utils import local_file_uri_to_path
from sqlalchemy import text

_ARTIFACTS = "mlruns"
_THROUGH_A_SERVER = "mlflow-artifacts:"


class Database:
    """`home` is the folder whose `mlruns` holds artifacts: that of a SQLite file, or else the working directory."""

    def __init__(self, engine: Any, home: Path) -> None:
        self._engine = engine
        self.artifacts = home / _ARTIFACTS

    def close(self) -> None:
        """A connection that stays open would hold on to a file that the user then moves or deletes."""
        self._engine.dispose()

    def keep_artifacts_at_home(self, experiment: str) -> None:
        self._move_experiment(experiment, self.artifacts / experiment)

    def follow_artifacts(self) -> None:
        """MLflow stores absolute paths. After a folder was moved or copied, point them at where the files are."""
        if self._engine.name != "sqlite":  # Other machines can share it, each with its own paths.
            return
        for number, location in self._execute("SELECT experiment_id, artifact_location FROM experiments"):
            experiment, old = str(number), Path(local_file_uri_to_path(location or ""))
            places = [self.artifacts / experiment, Path.cwd() / _ARTIFACTS / experiment]
            if old.parts[-2:] == (_ARTIFACTS, experiment) and "://" not in location.removeprefix("file://"):
                if old != places[0] and (places[0].is_dir() or not old.is_dir()):
                    self._move_experiment(experiment, next(filter(Path.is_dir, places), places[0]))
        lost = "SELECT run_uuid, experiment_id, artifact_uri FROM runs WHERE artifact_uri NOT LIKE :here"
        for run, experiment, location in self._execute(lost, here=f"{self.artifacts}/%"):
            for root in (self.artifacts, Path.cwd() / _ARTIFACTS):
                if (found := root / str(experiment) / run / "artifacts").is_dir():
                    if str(found) != location:
                        self._move_run(run, found)
                    break

    def make_writable(self, run: Run) -> bool:
        """An experiment made in MLflow's UI keeps artifacts behind that server, which is not ours to call."""
        if not run.info.artifact_uri.startswith(_THROUGH_A_SERVER):
            return False
        self._move_run(run.info.run_id, self.artifacts / run.info.experiment_id / run.info.run_id / "artifacts")
        return True

    def erase(self, run: Run, tables: Collection[str], keys: Collection[str]) -> None:
        logged = run.data.params.keys() | run.data.metrics.keys()
        key = self._engine.dialect.identifier_preparer.quote("key")
        for table in tables:
            for name in logged & set(keys):
                statement = f"DELETE FROM {table} WHERE run_uuid = :run AND {key} = :name"
                self._execute(statement, run=run.info.run_id, name=name)

    def _move_experiment(self, experiment: str, place: Path) -> None:
        statement = "UPDATE experiments SET artifact_location = :place WHERE experiment_id = :id"
        self._execute(statement, place=str(place), id=int(experiment))

    def _move_run(self, run: str, place: Path) -> None:
        self._execute("UPDATE runs SET artifact_uri = :place WHERE run_uuid = :run", place=str(place), run=run)

    def _execute(self, statement: str, **values: Any) -> list[Any]:
        with self._engine.begin() as connection:
            result = connection.execute(text(statement), values)
            return list(result) if result.returns_rows else []
