"""MLflow, on a real store."""

import logging
import os
import re
import shutil
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import mlflow
import pytest

from backends.errors import UserError
from eval.runs.store import RunFolder
from eval.tracking.settings import TrackingConfig, tracking_uri
from eval.tracking.store import opened
from eval.tracking.sync import delete_entries, entry_names, track_run
from eval.tracking.view import opening_page
from tests.commands import answers, call, make_questions, metrics, run, write_rows
from tests.fakes import Failure
from tests.scans import body, ct
from tests.stores import TRACKED, Logged, assessed, copy_empty_store, stored_bytes

pytestmark = pytest.mark.slow
CONFIG = TrackingConfig()
NOTE = ("mlflow.notes", "reader", "Look again")


def grading(request):
    return {"judge": "3", "other": "4"}.get(request.model)


@pytest.fixture
def direct(provider):
    copy_empty_store()
    provider.reply = grading
    return [*provider.plays("model", "llm", "judge"), *make_questions(3), "method=direct", TRACKED]


def test_runs_metrics_prompts_and_traces(direct):
    make_questions(1, context="history " * 12_000)
    assert run(*direct[:-2], TRACKED, "-m", "prompts=paper,concise", "share=[image]")
    client, (paper, concise) = (logged := Logged()).client, logged.runs
    assert concise.info.run_name == "mccot · concise · model+llm · questions"
    stored = metrics(concise.data.tags["mccot.folder"])
    assert concise.data.metrics == {name: value for name, value in stored.items() if isinstance(value, (int, float))}
    assert "cost" not in concise.data.metrics
    assert concise.data.params.items() >= {"prompts": "concise", "judge": "hosted_vllm/judge"}.items()
    assert [row["grade"] for row in logged.table(paper)] == [3]
    newer, older = client.search_prompt_versions("mccot.caption")
    assert client.get_prompt_version("mccot.caption", "concise").template == newer.template != older.template
    (trace,) = logged.traces(paper)
    assert len(trace.data.spans) == 10 and "guide (anatomy)" in {span.name for span in trace.data.spans}
    assert assessed(trace) == [("grade", "hosted_vllm/judge", 3)]
    assert len(trace.to_json()) < 100_000 and "base64" not in trace.to_json()
    with mock.patch("eval.tracking.store.opened", None):
        assert all(track_run(RunFolder(entry.data.tags["mccot.folder"]), CONFIG) for entry in logged.runs)
    client.delete_run(paper.info.run_id)
    assert track_run(RunFolder(paper.data.tags["mccot.folder"]), CONFIG) and len(Logged().runs) == 2


def test_own_data_is_withheld_unless_shared_and_the_run_remembers(provider, direct, workplace, monkeypatch):
    monkeypatch.syspath_prepend(workplace)
    Path("roe_ct").mkdir()
    shutil.copy("0.png", "roe_ct/Roe_Jane.png")
    Path("roe_ct/Poe_John.png").write_bytes(Path("0.png").read_bytes()[:60])
    row = {"question": "What?", "answer": "a", "patient_name": "Jane Roe", "mrn": "7700123", "site": "North"}
    row["roe_history"] = "Cough"
    write_rows("roe_cohort.csv", [row | {"id": own, "image": f"roe_ct/{own}.png"} for own in ("Roe_Jane", "Poe_John")])
    keys = [f"model.api_base='{provider.address}?code=tok3n-in-query'", "+model.params.extra_headers.X-Auth=swordfish9"]
    Path("own_reader.py").write_text(
        "import dspy\nlook = dspy.Predict('image: dspy.Image, question -> answer')\n"
        "def mine(image, question):\n"
        "    answer = look(image=image, question=question).answer\n"
        "    return dspy.Prediction(answer=answer, rounds_used=17, read='roe_ct/notes.txt')\n"
    )
    own = ["method._target_=own_reader.mine", "dataset.columns.context=roe_history", "dataset.images=roe_ct"]
    words = [*direct, *keys, *own, "dataset.path=roe_cohort.csv", "out=roe_run"]
    secrets = ["Jane", "John", "roe_", "7700123", "swordfish9", "tok3n-in-query"]

    def found():
        return [word for word in (*secrets, "North") if word.encode() in stored_bytes()]

    run(*words)
    assert "roe_ct" in answers("roe_run")["Poe_John"]["error"] and len(Logged().traces()) == 2 and not found()
    assert [row["rounds_used"] for row in Logged().table(Logged().runs[0])] == [17, None]
    run(*words, "share=[site]")
    call("eval.score", "roe_run", "judge.name=hosted_vllm/other")
    assert found() == ["North"] and {row["site"] for row in Logged().table(Logged().runs[-1])} == {"North"}
    assert [Path(name).stat().st_mode & 0o777 for name in ("mlflow.db", "mlruns")] == [0o600, 0o700]
    with pytest.raises(UserError, match="share names sight, which is no further column.*site"):
        run(*words, "share=[sight]")


def test_a_benchmark_shows_all_but_a_key(provider, direct):
    key = f"model.api_base='{provider.address}?code=tok3n-in-query'"
    assert run(*(word for word in direct if not word.startswith("dataset")), "limit=1", key)
    (entry,) = (logged := Logged()).runs
    assert b"mccot run" in stored_bytes() and b"tok3n" not in stored_bytes()
    assert logged.table(entry)[0]["image"].endswith(".dcm") and entry.info.run_name.endswith("demo")


def test_an_audit_of_yes_and_no_on_a_volume_is_grouped_and_leads_with_its_measures(provider, direct):
    ct(body(60))
    rows = [{"image": "ct.dcm", "question": f"Is there a {own}?", "answer": own == "mass"} for own in ("mass", "cyst")]
    write_rows("questions.csv", rows)
    provider.reply = lambda request: grading(request) or "Yes"
    assert call("programs.audit", *direct, "checks=[no_image,hint]", "images=false")
    parent, *checks = (logged := Logged()).runs
    assert [own.data.tags["mlflow.parentRunId"] for own in checks] == [parent.info.run_id] * 2
    assert [own.info.run_name.partition(" · ")[0] for own in checks] == ["check no_image", "check hint"]
    traces = logged.traces(parent)
    assert [assessed(own)[-1] for own in traces] == [("right", "mccot", True), ("right", "mccot", False)]
    assert [span.name for span in traces[0].data.spans] == ["question", "survey", "direct"]
    with opened() as store:
        opening_page(store)
    view = logged.client.get_experiment(logged.experiment).tags["mlflow.sharedViewState.mccot"]
    assert re.findall(r"metrics\.`(\w+)", view)[:4] == ["closed_accuracy", "sensitivity", "specificity", "n"]


def test_resuming_keeps_notes_tags_names_and_descriptions(provider, direct):
    provider.reply = lambda request: Failure(400) if "1" in request.question else grading(request)
    assert not run(*direct)
    (entry,) = (logged := Logged()).runs
    before = logged.traces()
    for trace in before[:2]:
        logged.write_note(trace, "Look again")
        logged.client.set_trace_tag(trace.info.trace_id, "seen", "yes")
    logged.client.set_tag(entry.info.run_id, "mlflow.note.content", "My baseline")
    logged.client.update_run(entry.info.run_id, name="Baseline")
    provider.reply = grading
    assert run(*direct, "concurrency=2")
    (only,), after = Logged().runs, logged.traces()
    assert (only.info.run_id, only.info.run_name, only.data.metrics["n_failed"]) == (entry.info.run_id, "Baseline", 0)
    assert only.data.tags.items() >= {"mlflow.note.content": "My baseline", "now.concurrency": "2"}.items()
    assert [trace.info.trace_id for trace in after] == [trace.info.trace_id for trace in before]
    for trace in after[:2]:
        assert assessed(trace) == [("grade", "hosted_vllm/judge", 3), NOTE] and trace.info.tags["seen"] == "yes"
        assert trace.info.state == "OK" and "Filler" in trace.data.spans[0].outputs["answer"]
    assert [row["error"] for row in logged.table(only)] == [None] * 3


def test_each_limit_judge_and_folder_has_its_own_entry_and_one_folder_can_be_deleted(direct):
    make_questions(3, context="Withdrawn history")
    run(*direct, "limit=2", "share=[dataset]")
    run(*direct)
    assert call("eval.score", "run", "judge.name=hosted_vllm/other")
    logged, title = Logged(), "direct · paper · model · questions"
    assert [(entry.info.run_name, entry.data.tags["mccot.current"]) for entry in logged.runs] == [
        (f"earlier (judge judge, 2 questions) {title}", "false"),
        (f"earlier (judge judge, 3 questions) {title}", "false"),
        (f"judge other · {title}", "true"),
    ]
    assert [[own[2] for trace in logged.traces(entry) for own in assessed(trace)] for entry in logged.runs] == [
        [3, 3],
        [3, 3, 3],
        [4, 4, 4],
    ]
    make_questions(3)
    for seed in (4, 5):
        run(*direct, f"model.seed={seed}", f"out=seed{seed}", "share=[dataset]")
    shutil.move("seed5", "moved")
    assert track_run(RunFolder("moved"), CONFIG) and entry_names(RunFolder("moved")) == [f"model.seed=5 · {title}"]
    assert b"Withdrawn" in stored_bytes() and delete_entries(RunFolder("run"))
    assert b"Withdrawn" not in stored_bytes() and (len(Logged().runs), len(logged.traces())) == (2, 6)


def test_a_callers_mlflow_is_left_as_it_is(direct, capsys, monkeypatch):
    run(*direct[:-1])
    monkeypatch.setattr("mlflow.tracking._tracking_service.utils._tracking_uri", "sqlite:///never-opened.db")
    monkeypatch.setattr("mlflow.tracking.fluent._active_experiment_id", "77")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "theirs")
    before = dict(os.environ), list(logging.root.handlers), capsys.readouterr() and ""
    assert track_run(RunFolder("run"), CONFIG)
    assert (dict(os.environ), logging.root.handlers, capsys.readouterr().out) == before
    assert mlflow.get_tracking_uri() == "sqlite:///never-opened.db" and not Path("never-opened.db").exists()
    assert mlflow.active_run() is None and Logged().client.get_experiment_by_name("theirs") is None


def test_a_copied_store_or_an_experiment_from_the_ui_gets_its_files_beside_it(direct, workplace, monkeypatch):
    mlflow.MlflowClient(tracking_uri()).create_experiment("mccot", "mlflow-artifacts:/1")
    assert run(*direct)
    files = set(Path("mlruns").absolute().rglob("*"))
    monkeypatch.chdir(new := shutil.copytree(workplace, workplace / "new name", ignore=lambda *_: ["new name"]))
    assert track_run(RunFolder("run"), CONFIG)
    (entry,) = (logged := Logged()).runs
    assert entry.info.artifact_uri.startswith(str(new)) and logged.table(entry)
    assert set((workplace / "mlruns").rglob("*")) == files and len(logged.client.search_experiments()) == 4


def test_a_large_run_gets_traces_for_a_sample_and_its_failures(provider, direct):
    provider.reply = lambda request: Failure(400) if request.question[-3:] in (" 3?", "17?") else grading(request)
    make_questions(20)
    run(*direct, "tracking.max_traces=4")
    (only,) = (logged := Logged()).runs
    traced = {trace.info.tags["question_id"] for trace in logged.traces()}
    assert {"q3", "q17"} <= traced and 4 <= len(traced) <= 6 and len(logged.table(only)) == 20
    assert only.data.tags["mccot.traces"] == f"{len(traced)} of 20"


def test_a_store_in_trouble_costs_no_answer_and_the_next_try_finishes_the_entry(direct, monkeypatch, caplog):
    with socket.socket() as unheard, monkeypatch.context() as patch:
        unheard.bind(("127.0.0.1", 0))
        patch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        patch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{unheard.getsockname()[1]}")
        assert not run(*direct)
    assert "mccot score run" in caplog.text and len(answers()) == metrics()["n"] == 3
    with mock.patch("eval.tracking.entries.log_traces", side_effect=sqlite3.OperationalError("disk is full")):
        assert not track_run(RunFolder("run"), CONFIG)
    assert [entry.info.status for entry in Logged().runs] == ["FAILED"]
    assert call("eval.score", "run") and [entry.info.status for entry in Logged().runs] == ["FINISHED"]


@pytest.mark.parametrize(
    ("uri", "host"),
    [
        ("", None),
        ("sqlite:////data/mlflow.db", None),
        ("http://localhost:5000", None),
        ("postgresql://me:word@db.invalid/runs", "db.invalid"),
        ("https://mlflow.invalid", "mlflow.invalid"),
        ("databricks", "Databricks"),
    ],
)
def test_a_remote_store_is_named(monkeypatch, uri, host):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    assert (CONFIG.destination, TrackingConfig(enabled=False).destination) == (host, None)


def test_parallel_runs_create_one_store(direct):
    run(*direct[:-1])
    run(*direct[:-1], "out=second")
    Path("mlflow.db").unlink()
    with ThreadPoolExecutor() as pool:
        assert all(pool.map(track_run, map(RunFolder, ("run", "second")), [CONFIG] * 2))
    assert len(Logged().runs) == 2
