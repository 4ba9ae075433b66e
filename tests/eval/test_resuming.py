"""Sweeps whose runs give the same answers, edited notes, and repeats."""

import json
from pathlib import Path

from tests.commands import answers, call, finish, make_questions, metrics, run, start
from tests.stores import copy_empty_store


def test_a_sweep_over_limits_gives_each_its_own_scores_and_asks_once(provider, served, capsys):
    provider.reply = lambda request: "truth0"
    words = [*served, *make_questions(), "method=direct", "cache=false", "--multirun", "limit=2,6"]
    assert run(*words) and run(*words)
    assert sorted(metrics(folder)["n"] for folder in Path("run").iterdir()) == [2, 6] and len(provider.requests) == 6
    rows = [line.split("·")[-1].split() for line in capsys.readouterr().out.splitlines() if "direct ·" in line][-2:]
    assert [row[1] for row in rows] == ["2", "6"]


def test_edited_notes_are_used_with_no_call(provider, served):
    words = [*served, "method=direct", "cache=false"]
    assert run(*words, *make_questions(3, site="east", answer_type="open"))
    assert run(*words, *make_questions(3, site="west", answer_type="closed"))
    assert {record["extra"]["site"] for record in answers().values()} == {"west"}
    assert metrics()["n_closed"] == 3 and metrics()["calls"] == len(provider.requests) == 3


def test_repeats_are_independent_and_each_resumes(provider, served):
    provider.reply = lambda request: f"seed {request.body['seed']}"
    words = [*served, *make_questions(3), "method=direct", "model.temperature=0.8"]
    assert run(*words, "--multirun", "repeat=0,1")
    folders = sorted(Path("run").iterdir())
    assert len({record["answer"] for folder in folders for record in answers(folder).values()}) == 6
    assert [json.loads((own / "run.json").read_text())["identity"].get("repeat") for own in folders].count(1) == 1
    assert run(*words, "repeat=1", "out=again") and len(provider.requests) == 6
    assert {request.body["temperature"] for request in provider.requests} == {0.8}


def test_a_finished_run_and_a_mistake_wait_for_no_heavy_import(served):
    def imports(*words):
        code, output = finish(start("programs.run", *words, PYTHONPROFILEIMPORTTIME="1"))
        names = {line.rpartition("|")[2].strip().partition(".")[0] for line in output.splitlines()}
        return code, names & {"torch", "litellm", "mlflow", "scipy", "pandas"}, "MLflow:  " in output

    copy_empty_store()
    words = [*served, *make_questions(2, 1), "method=direct", "judge=none", "out=run"]
    assert call("programs.run", *words)
    assert imports(*words) == (0, set(), True)
    assert imports(*words, "concurrency=many") == (1, set(), False)


def test_a_finished_run_is_scored_again_only_if_something_changed(provider, served):
    provider.reply = lambda request: "truth0"
    words, scores = [*served, *make_questions(2, 1), "method=direct"], Path("run/scores.jsonl")
    assert run(*words)
    written = scores.stat().st_mtime_ns
    assert run(*words) and scores.stat().st_mtime_ns == written and metrics()["exact"] == 50
    lines = Path("run/answers.jsonl")
    lines.write_text(lines.read_text().replace('"answer": "truth0"', '"answer": "other"'))
    assert run(*words) and metrics()["exact"] == 0
    Path("run/metrics.json").write_text(json.dumps(metrics() | {"scoring_rules": 1, "exact": 99}))
    assert run(*words) and metrics()["exact"] == 0
