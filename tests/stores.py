"""MLflow stores for tests. Setting one up takes seconds, so each test gets a copy."""

import json
import shutil
import tempfile
from functools import cache
from pathlib import Path

import mlflow
from mlflow.entities import AssessmentSource, Feedback
from mlflow.tracing.client import TracingClient

from eval.tracking.entries import tracking_uri

TRACKED = "tracking.enabled=true"


@cache
def _empty_store():
    scratch = tempfile.TemporaryDirectory()
    TracingClient(f"sqlite:///{scratch.name}/mlflow.db").store.engine.dispose()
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
        source = AssessmentSource("HUMAN", "reader")
        note = Feedback(name="mlflow.notes", value=text, source=source, trace_id=trace.info.trace_id)
        TracingClient(tracking_uri()).store.create_assessment(note)


def assessed(trace):
    return sorted((own.name, own.source.source_id, own.value) for own in trace.info.assessments)
