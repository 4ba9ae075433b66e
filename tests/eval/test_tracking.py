"""MLflow, on a real store."""

import json
import socket
import sqlite3
from pathlib import Path

import mlflow
import pytest

from eval.tracking.entries import tracking_uri
from tests.commands import answers, call, finish, make_questions, metrics, run, start
from tests.fakes import Failure

TRACKED = "tracking.enabled=true"


def logged():
    client = mlflow.MlflowClient(tracking_uri())
    experiment = client.get_experiment_by_name("mccot").experiment_id
    return client, experiment, client.search_runs([experiment], order_by=["start_time ASC"])


def test_runs_metrics_prompts_and_traces(provider):
    provider.reply = lambda request: "3" if request.model == "judge" else None
    words = [*provider.plays("model", "llm", "judge"), *make_questions(2, context="history " * 12_000), TRACKED]
    for _ in range(2):
        assert run(*words, "-m", "prompts=paper,concise")
    assert run(*words, "method=mccot_no_guide", "out=other")
    client, experiment, (paper, concise, _) = logged()
    assert concise.info.run_name == "mccot · concise · model+llm · questions"
    stored = metrics(concise.data.tags["mccot.folder"])
    assert (
        concise.data.metrics == {name: value for name, value in stored.items() if value is not None}
        and "cost" not in concise.data.metrics
    )
    assert (
        concise.data.params | {"prompts": "concise", "judge": "hosted_vllm/judge", "llm.name": "hosted_vllm/llm"}
        == concise.data.params
    )
    table = json.loads(Path(client.download_artifacts(paper.info.run_id, "questions.json")).read_text())
    assert len(table["data"]) == 2 and "grade" in table["columns"]
    assert len(client.search_prompt_versions("paper.caption")) == 1
    assert len(client.list_logged_prompts(concise.info.run_id)) == 5
    traces = client.search_traces(locations=[experiment], run_id=paper.info.run_id)
    assert len(traces) == 2
    for trace in traces:
        assert len(trace.data.spans) == 10 and "guide (anatomy)" in {span.name for span in trace.data.spans}
        assert [(feedback.name, feedback.value) for feedback in trace.info.assessments] == [("grade", 3)]
        assert len(trace.to_json()) < 100_000 and "base64" not in trace.to_json()


def test_a_repaired_run_replaces_its_entry(provider, served):
    words = [*served, *make_questions(2), "method=direct", TRACKED]
    provider.reply = lambda request: Failure(400) if "1" in request.question else None
    run(*words)
    provider.reply = lambda request: None
    run(*words)
    client, experiment, (only,) = logged()
    assert only.data.metrics["n_failed"] == 0 and len(client.search_traces(locations=[experiment])) == 2


@pytest.mark.parametrize("trouble", ["unreachable", "locked"])
def test_a_store_in_trouble_costs_no_answer(served, monkeypatch, caplog, trouble):
    words = [*served, *make_questions(2), "method=direct", TRACKED]
    with socket.socket() as unheard, monkeypatch.context() as patch:
        unheard.bind(("127.0.0.1", 0))
        if trouble == "locked":
            run(*words, "out=first")
            holder = sqlite3.connect("mlflow.db")
            holder.execute("BEGIN EXCLUSIVE")
        else:
            patch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
            patch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{unheard.getsockname()[1]}")
        assert not run(*words)
        if trouble == "locked":
            holder.close()
    assert "python -m eval.score run" in caplog.text and len(answers()) == metrics()["n"] == 2
    assert call("eval.score", "run")
    assert logged()[2][-1].data.tags["mccot.folder"].endswith("run")


def test_parallel_runs_create_one_store(served):
    words = [*served, *make_questions(2), "method=direct", "judge=none"]
    for code, output in map(finish, [start("programs.run", *words, f"out=run{number}") for number in range(3)]):
        assert code == 0, output
    assert len(logged()[2]) == 3
