"""MLflow stores for tests. Setting one up takes seconds, so each test gets a copy."""

import json
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path
from unittest import mock

import mlflow
from mlflow.entities import AssessmentSource, Feedback
from mlflow.tracing.client import TracingClient

from eval.tracking.settings import tracking_uri
from eval.tracking.store import opened

TRACKED = "tracking.enabled=true"


@cache
def _empty_store():
    scratch = tempfile.TemporaryDirectory()
    with mock.patch.dict(os.environ, MLFLOW_TRACKING_URI=f"sqlite:///{scratch.name}/mlflow.db"), opened():
        return scratch


def copy_empty_store(file="mlflow.db"):
    shutil.copy(Path(_empty_store().name) / "mlflow.db", file)


class Logged:
    """What the working directory's store holds."""

    def __init__(self, experiment="mccot"):
        self.client = mlflow.MlflowClient(tracking_uri())
        self.experiment = self.client.get_experiment_by_name(experiment).experiment_id
        self.runs = self.client.search_runs([self.experiment], order_by=["start_time ASC"])

    def traces(self, run=None):
        found = self.client.search_traces(locations=[self.experiment], run_id=run and run.info.run_id)
        return sorted(found, key=lambda trace: trace.info.tags["question_id"])

    def table(self, run):
        table = json.loads((Path(run.info.artifact_uri) / "questions.json").read_text())
        return [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]

    def write_note(self, trace, text):
        """As the UI's box for notes does."""
        note = Feedback(name="mlflow.notes", value=text, source=AssessmentSource("HUMAN", "reader"))
        TracingClient(tracking_uri()).log_assessment(trace.info.trace_id, note)


def assessed(trace):
    return sorted((own.name, own.source.source_id, own.value) for own in trace.info.assessments)


def stored_bytes():
    """Of every file of the working directory's store."""
    return b"".join(file.read_bytes() for file in [*Path().glob("mlflow.db*"), *Path("mlruns").rglob("*.json")])
