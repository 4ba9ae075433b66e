"""A folder that changes keeps its MLflow entries, and what people have written on them."""

import shutil
from pathlib import Path

import pytest

from eval.runs.store import RunFolder
from eval.tracking.entries import track_run
from tests.commands import call, make_questions, run
from tests.fakes import Failure
from tests.stores import TRACKED, Logged, assessed, copy_empty_store

CONFIG = {"experiment": "mccot", "traces": True}
NOTE = ("mlflow.notes", "reader", "Look again")


@pytest.fixture
def words(provider):
    copy_empty_store()
    return [*provider.plays("model", "llm", "judge"), *make_questions(3), TRACKED]


def grading(request):
    return {"judge": "3", "other": "4"}.get(request.model)


def as_released(logged):
    """Take away the tags that release 0fb4577 did not set."""
    for entry in logged.runs:
        for tag in entry.data.tags.keys() & {f"mccot.{own}" for own in "current folder_id title name traces".split()}:
            logged.client.delete_tag(entry.info.run_id, tag)
    for trace in logged.traces():
        logged.client.delete_trace_tag(trace.info.trace_id, "mccot.content")


@pytest.mark.parametrize("released", [False, True])
def test_resuming_keeps_notes_tags_names_and_descriptions(provider, words, released):
    provider.reply = lambda request: Failure(400) if "1" in request.question else grading(request)
    assert not run(*words, "method=direct")
    (entry,) = (logged := Logged()).runs
    before = logged.traces()
    for trace in before[:2]:
        logged.write_note(trace, "Look again")
        logged.client.set_trace_tag(trace.info.trace_id, "seen", "yes")
    logged.client.set_tag(entry.info.run_id, "mlflow.note.content", "My baseline")
    logged.client.update_run(entry.info.run_id, name="Baseline")
    if released:
        as_released(logged)
    provider.reply = grading
    assert run(*words, "method=direct", "concurrency=2")
    (only,), after = Logged().runs, logged.traces()
    assert (only.info.run_id, only.info.run_name) == (entry.info.run_id, "Baseline")
    assert only.data.tags["mlflow.note.content"] == "My baseline" and only.data.params["concurrency"] == "2"
    assert [own.value for own in logged.client.get_metric_history(only.info.run_id, "n_failed")] == [0]
    assert [trace.info.trace_id for trace in after] == [trace.info.trace_id for trace in before]
    for trace in after[:2]:
        assert assessed(trace) == [("grade", "hosted_vllm/judge", 3), NOTE] and trace.info.tags["seen"] == "yes"
        assert trace.info.state == "OK" and "Filler" in trace.data.spans[0].outputs["answer"]
    assert [row["error"] for row in logged.table(only)] == [None] * 3


def test_a_trace_that_gets_shorter_keeps_its_note_and_no_old_step(provider, served):
    copy_empty_store()
    words = [*served, *make_questions(1), TRACKED, "cache=false"]
    provider.reply = lambda request: Failure(400) if "Findings" in request.prompt else None
    run(*words)
    (before,) = (logged := Logged()).traces()
    logged.write_note(before, "Look again")
    provider.reply = lambda request: Failure(400)
    run(*words)
    (after,) = logged.traces()
    assert (len(before.data.spans), len(after.data.spans), after.info.trace_id) == (10, 2, before.info.trace_id)
    assert assessed(after) == [NOTE]


def test_other_limits_and_judges_get_entries_that_differ_and_share_the_traces(provider, words):
    provider.reply = grading
    run(*words, "method=direct", "limit=2")
    as_released(Logged())
    run(*words, "method=direct")
    assert call("eval.score", "run", "judge.name=hosted_vllm/other")
    logged, title = Logged(), "direct · paper · model · questions"
    assert [(entry.info.run_name, entry.data.tags["mccot.current"]) for entry in logged.runs] == [
        (f"{title} (earlier: 2 questions, judge judge)", "false"),
        (f"{title} (earlier: 3 questions, judge judge)", "false"),
        (title, "true"),
    ]
    assert [len(logged.traces(entry)) for entry in (*logged.runs, None)] == [2, 3, 3, 3]
    assert assessed(logged.traces()[0]) == [("grade", "hosted_vllm/judge", 3), ("grade", "hosted_vllm/other", 4)]
    run(*words, "method=direct", "limit=2")
    assert [entry.data.tags["mccot.current"] for entry in Logged().runs] == ["true", "false", "false"]
    assert len({entry.info.run_name for entry in Logged().runs}) == 3


def test_other_folders_of_one_name_are_told_apart_and_a_moved_one_keeps_its_entry(provider, words):
    provider.reply = grading
    run(*words, "method=direct")
    run(*words, "method=direct", "model.seed=5", "out=seeded")
    shutil.copytree("run", "copy")
    shutil.move("seeded", "moved")
    assert track_run(RunFolder("copy"), CONFIG) and track_run(RunFolder("moved"), CONFIG)
    runs = Logged().runs
    assert [entry.info.run_name.rpartition(" · ")[2] for entry in runs] == ["questions", "model.seed=5", "copy"]
    assert [Path(entry.data.tags["mccot.folder"]).name for entry in runs] == ["run", "moved", "copy"]
    assert {entry.data.tags["mccot.current"] for entry in runs} == {"true"}


def test_edited_columns_show_in_the_same_entry(provider, words):
    provider.reply = grading
    for site, kind in (("North", "open"), ("South", "closed")):
        provider.requests.clear()
        make_questions(3, site=site, answer_type=kind)
        assert run(*words, "method=direct")
    (only,) = (logged := Logged()).runs
    assert {row["site"] for row in logged.table(only)} == {"South"} and only.data.metrics["n_closed"] == 3
    assert not provider.requests and len(logged.traces()) == 3
