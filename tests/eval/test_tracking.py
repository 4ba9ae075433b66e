"""MLflow, on a real store."""

import json
import logging
import os
import shutil
import socket
import sqlite3
from pathlib import Path
from unittest import mock

import mlflow
import pytest

from backends.errors import UserError
from eval.runs.store import RunFolder
from eval.tracking.entries import track_run, tracking_uri
from tests.commands import answers, call, finish, make_questions, metrics, run, start
from tests.fakes import Failure
from tests.stores import TRACKED, Logged, copy_empty_store

CONFIG = {"experiment": "mccot", "traces": True}


@pytest.fixture
def direct(served):
    copy_empty_store()
    return [*served, *make_questions(2), "method=direct", TRACKED]


def test_runs_metrics_prompts_and_traces(provider):
    copy_empty_store()
    provider.reply = lambda request: "3" if request.model == "judge" else None
    words = [*provider.plays("model", "llm", "judge"), *make_questions(2, context="history " * 12_000), TRACKED]
    assert run(*words, "-m", "prompts=paper,concise")
    client, (paper, concise) = (logged := Logged()).client, logged.runs
    assert track_run(RunFolder(paper.data.tags["mccot.folder"]), CONFIG) and len(Logged().runs) == 2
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
    prompts = client.search_prompts(f"tags._mlflow_experiment_ids LIKE '%,{logged.experiment},%'")
    assert {prompt.name for prompt in prompts} >= {"mccot.caption", "mccot.guide"}
    versions = client.search_prompt_versions("mccot.caption")
    assert [own._tags["mlflow.prompt.run_ids"] for own in versions] == [concise.info.run_id, paper.info.run_id]
    assert client.get_prompt_version("mccot.caption", "concise").template == versions[0].template
    assert len(client.list_logged_prompts(concise.info.run_id)) == 5
    traces = logged.traces(paper)
    assert len(traces) == 2
    for trace in traces:
        assert len(trace.data.spans) == 10 and "guide (anatomy)" in {span.name for span in trace.data.spans}
        assert [(feedback.name, feedback.value) for feedback in trace.info.assessments] == [("grade", 3)]
        assert len(trace.to_json()) < 100_000 and "base64" not in trace.to_json()


def test_a_callers_mlflow_is_left_as_it_is(direct, capsys, caplog, monkeypatch):
    run(*direct[:-1])
    monkeypatch.setattr("mlflow.tracking._tracking_service.utils._tracking_uri", "sqlite:///never-opened.db")
    monkeypatch.setattr("mlflow.tracking.fluent._active_experiment_id", "77")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "theirs")
    before = dict(os.environ), list(logging.root.handlers), capsys.readouterr() and ""
    with caplog.at_level(logging.INFO, "eval"):
        assert track_run(RunFolder("run"), CONFIG)
    assert (dict(os.environ), logging.root.handlers, capsys.readouterr().out) == before and "make ui" in caplog.text
    assert mlflow.get_tracking_uri() == "sqlite:///never-opened.db" and not Path("never-opened.db").exists()
    assert mlflow.active_run() is None and Logged().client.get_experiment_by_name("theirs") is None


def test_an_experiment_made_in_the_ui_takes_runs(direct):
    mlflow.MlflowClient(tracking_uri()).create_experiment("mccot", "mlflow-artifacts:/1")
    assert run(*direct)
    (only,) = (logged := Logged()).runs
    assert only.info.status == "FINISHED" and len(logged.table(only)) == len(logged.traces()) == 2


def test_a_failure_leaves_no_entry_running_and_the_next_try_finishes_it(direct):
    with mock.patch("eval.tracking.entries.link_prompts", side_effect=OSError("disk full")):
        assert not run(*direct)
    assert [entry.info.status for entry in Logged().runs] == ["FAILED"]
    assert track_run(RunFolder("run"), CONFIG) and [entry.info.status for entry in Logged().runs] == ["FINISHED"]


@pytest.mark.parametrize("relocate", [shutil.move, shutil.copytree])
def test_artifacts_follow_the_working_folder(served, workplace, monkeypatch, relocate):
    (old := workplace / "old").mkdir()
    monkeypatch.chdir(old)
    copy_empty_store()
    assert run(*served, *make_questions(2), "method=direct", TRACKED)
    files = set(old.rglob("*"))
    monkeypatch.chdir(new := relocate(old, workplace / "new name"))
    shutil.copytree("run", "second")
    assert track_run(RunFolder("second"), CONFIG)
    logged = Logged()
    assert all(entry.info.artifact_uri.startswith(str(new)) and logged.table(entry) for entry in logged.runs)
    assert set(old.rglob("*")) <= files and logged.client.get_experiment("1").artifact_location.startswith(str(new))


def test_what_is_kept_out_and_keys_reach_no_file_of_mlflows(provider, direct):
    secrets = ["Jane Roe", "roe_ct", "swordfish-9", "tok3n-in-query"]
    Path("roe_ct").mkdir()
    rows = "id,image,question,answer,Patient name,site\nq0,roe_ct/0.png,What?,a,Jane Roe,North\n"
    Path("questions.csv").write_text(rows + "q1,roe_ct/1.png,Which?,a,Jane Roe,North\n")
    shutil.copy("0.png", "roe_ct")
    Path("roe_ct/1.png").write_bytes(Path("0.png").read_bytes()[:60])
    provider.reply = lambda request: "They sent swordfish-9"
    keys = [
        f"model.api_base='{provider.address}?code=tok3n-in-query'",
        "+model.params.extra_headers.X-Auth=swordfish-9",
    ]
    run(*direct, *keys, "keep_out=[patient_name,image]", "dataset.cluster=Patient name")
    assert "tok3n-in-query" in provider.requests[0].path and "roe_ct" in answers()["q1"]["error"]
    stored = b"".join(file.read_bytes() for file in [Path("mlflow.db"), *Path("mlruns").rglob("*.json")])
    assert b"North" in stored and not [secret for secret in secrets if secret.encode() in stored]


def test_a_large_run_gets_traces_for_a_sample_and_its_failures(provider, direct):
    provider.reply = lambda request: Failure(400) if request.question[-3:] in (" 3?", "17?") else None
    make_questions(20)
    run(*direct[:-1])
    assert track_run(RunFolder("run"), CONFIG | {"max_traces": 4})
    (only,) = (logged := Logged()).runs
    traced = {trace.info.tags["question_id"] for trace in logged.traces()}
    assert {"q3", "q17"} <= traced and 4 <= len(traced) <= 6 and len(logged.table(only)) == 20
    assert only.data.tags["mccot.traces"] == f"{len(traced)} of 20"


@pytest.mark.parametrize("trouble", ["unreachable", "locked"])
def test_a_store_in_trouble_costs_no_answer(direct, monkeypatch, caplog, trouble):
    with socket.socket() as unheard, monkeypatch.context() as patch:
        unheard.bind(("127.0.0.1", 0))
        if trouble == "locked":
            patch.setenv("MLFLOW_TRACKING_URI", "sqlite:///mlflow.db?timeout=0.1")
            holder = sqlite3.connect("mlflow.db")
            holder.execute("BEGIN EXCLUSIVE")
        else:
            patch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
            patch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{unheard.getsockname()[1]}")
        assert not run(*direct)
        if trouble == "locked":
            holder.close()
    assert "python -m eval.score run" in caplog.text and len(answers()) == metrics()["n"] == 2
    assert call("eval.score", "run")
    assert Logged().runs[-1].data.tags["mccot.folder"].endswith("run")


def test_parallel_runs_create_one_store(served):
    words = [*served, *make_questions(2), "method=direct", "judge=none"]
    for code, output in map(finish, [start("programs.run", *words, f"out=run{number}") for number in range(2)]):
        assert code == 0, output
    assert len(Logged().runs) == 2


def test_make_ui_names_the_runs_page_with_the_scores_first(direct, capsys):
    assert run(*direct)
    with socket.socket() as held, mock.patch("os.execv") as started, mock.patch.dict(os.environ):
        held.bind(("127.0.0.1", 0))
        port = held.getsockname()[1]
        with pytest.raises(UserError, match="PORT="):
            call("eval.ui", "--port", port)
        held.close()
        call("eval.ui", "--port", port)
    assert f"http://127.0.0.1:{port}/#/experiments/1/runs?" in capsys.readouterr().out
    assert str(Path("mlruns").absolute()) in started.call_args.args[1]
    saved = json.loads(Logged().client.get_experiment("1").tags["mlflow.sharedViewState.mccot"])
    view = json.loads(saved["state"])
    assert view["selectedColumns"][0] == "metrics.`f1`" and view["compareRunCharts"][0]["metricKey"] == "f1"
