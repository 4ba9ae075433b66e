"""The `mccot` command, and keeping track of runs with it."""

import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from backends.errors import StopRun, UserError
from eval.runs.store import RunFolder
from programs.cli import MODULES
from tests.commands import QUIET, ROOT, answers, make_questions, mccot, metrics


@pytest.fixture
def settings(served):
    return [*served, *make_questions(4), *QUIET]


def listed(capsys, *words):
    capsys.readouterr()
    assert mccot("runs", "--json", *words)
    return json.loads(capsys.readouterr().out)


def cached_bytes():
    return b"".join(file.read_bytes() for file in Path("cache").rglob("*") if file.is_file())


def test_alone_it_lists_the_commands_and_imports_no_large_library():
    code = "import sys, programs.cli as cli; cli.dispatch(); print(*sys.modules)"
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    words = set(subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).split())
    assert set(MODULES) <= words and not words & {"dspy", "hydra", "numpy", "pydantic"}


@pytest.mark.slow
@pytest.mark.parametrize("name", MODULES)
def test_each_help_has_examples(name, capsys):
    with pytest.raises(SystemExit) as stop:
        mccot(name, "--help")
    text = capsys.readouterr().out
    assert stop.value.code == 0 and f"\n  mccot {name}" in text and len(text.splitlines()) < 60
    if name in ("run", "ask", "audit", "optimize", "serve"):
        assert all(choice in text for choice in ("llava", "gpt35", "plan_solve"))


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        (["comapre"], "Did you mean compare"),
        (["model=llava"], "mccot run model=llava"),
        (["run", "limt=3"], "Did you mean limit"),
        (["run", "window=lung"], "Did you mean image.window"),
        (["run", "model=lava"], "Did you mean llava"),
        (["resume", "nothing"], "mccot runs"),
    ],
)
def test_a_mistake_gets_the_nearest_word(words, hint):
    with pytest.raises(UserError, match=hint):
        mccot(*words)


def test_runs_are_listed_with_their_state_and_filtered(settings, capsys):
    assert listed(capsys) == []
    assert mccot("run", *settings, "method=direct", "model.temperature=0.5")
    with pytest.raises(StopRun):
        mccot("run", *settings, "max_calls=12", "concurrency=1", "out=runs/sweep/stopped")
    Path("runs/broken").mkdir()
    Path("runs/broken/run.json").write_text("{")
    done, stopped, broken = listed(capsys)
    assert done.items() >= {"method": "direct", "n": 4, "n_failed": 0, "state": "finished"}.items()
    assert done["score"] == metrics(done["path"])[done["metric"]]
    assert stopped.items() >= {"method": "mccot", "n": 1, "n_questions": 4, "state": "stopped"}.items()
    assert broken["state"] == "unreadable"
    with RunFolder("runs/sweep/stopped").locked():
        assert [row["path"] for row in listed(capsys, "state=running")] == ["runs/sweep/stopped"]
    assert listed(capsys, "model.temperature=0.5") == listed(capsys, "method=direct,blind", "model=api") == [done]
    with pytest.raises(UserError, match="Did you mean method"):
        mccot("runs", "metod=direct")
    assert mccot("runs") and "4/4" in capsys.readouterr().out


def test_a_run_is_named_by_its_beginning_or_as_last(settings):
    assert mccot("run", *settings, "--multirun", "method=direct,blind")
    with pytest.raises(UserError, match="begins the names of 2 runs"):
        mccot("export", "questions-", "out=a.csv")
    with pytest.raises(UserError, match="run is not a run folder"):
        mccot("resume", "run")
    assert mccot("compare", "questions-d", "last", "out=c.json") and mccot("score", "questions-b", *QUIET)
    assert all("blind" in row["run"] for row in json.loads(Path("c.json").read_text()))


def test_resume_needs_no_settings_and_works_from_elsewhere(settings, provider, monkeypatch, workplace):
    with pytest.raises(StopRun):
        mccot("run", *settings, "method=direct", "max_calls=2", "model.temperature=0.3", "out=runs/a")
    assert mccot("resume", "last") and metrics("runs/a")["n"] == len(provider.requests) == 4
    make_questions(4)
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert mccot("resume", workplace / "runs/a") and len(provider.requests) == 4 and not os.listdir()
    with pytest.raises(UserError, match="temperature"):
        mccot("resume", workplace / "runs/a", "model.temperature=0.9")


def test_a_folder_of_data_hides_no_run_and_neither_does_a_run_in_runs_itself(settings, capsys):
    Path("questions").mkdir()
    assert mccot("run", *settings, "method=direct") and mccot("run", *settings, "method=blind", "out=runs")
    assert mccot("resume", "questions") and len(listed(capsys)) == 2
    with pytest.raises(UserError, match="is no run"):
        mccot("delete", "questions", "--yes")


def test_resume_finds_the_data_and_the_code_of_a_run_that_lies_elsewhere(served, monkeypatch, workplace):
    Path("project").mkdir()
    monkeypatch.chdir("project")
    Path("far.py").write_text("def length(answer, reference): return len(answer)")
    words = [*served, *make_questions(2), *QUIET, "metrics=[far.length]", "method=direct", "out=../scratch/a"]
    assert mccot("run", *words, "limit=1")
    del sys.modules["far"]
    monkeypatch.chdir(workplace / "scratch")
    assert mccot("resume", "a", "limit=2") and metrics("a")["n"] == 2


def test_resume_goes_on_with_a_run_of_the_first_format(provider):
    shutil.copytree(ROOT / "tests/fixtures/v1", ".", dirs_exist_ok=True)
    manifest = json.loads(Path("run/run.json").read_text())
    for role in ("model", "llm"):  # The server had another port then.
        manifest["identity"][role]["api_base"] = manifest["settings"][role]["api_base"] = provider.address
    Path("run/run.json").write_text(json.dumps(manifest))
    assert mccot("resume", "run", "limit=6", *QUIET) and len(answers()) == 6 and len(provider.requests) == 4 * 9


def test_delete_asks_and_then_leaves_nothing_but_inputs_and_other_runs(settings, provider, monkeypatch, capsys):
    provider.reply = lambda request: f"Withdrawn {request.model}"
    assert mccot("run", *settings, "--multirun", "method=blind,direct")
    inputs = set(Path().glob("*.*"))
    monkeypatch.setattr(sys, "stdin", io.StringIO("\nyes\n"))
    assert not mccot("delete", "last") and len(os.listdir("runs")) == 2 and b"Withdrawn model" in cached_bytes()
    assert mccot("delete", "last") and "holds the same questions" in capsys.readouterr().out
    assert b"Withdrawn model" not in cached_bytes() and b"Withdrawn llm" in cached_bytes()
    assert [row["method"] for row in listed(capsys)] == ["blind"] and set(Path().glob("*.*")) == inputs


@pytest.mark.parametrize("out", [".", "scans"])
def test_delete_spares_a_folder_that_holds_inputs(served, out, monkeypatch, workplace):
    Path("scans").mkdir()
    monkeypatch.chdir("scans")
    make_questions()
    monkeypatch.chdir(workplace)
    before = set(Path().rglob("*"))
    words = ["dataset=file", "dataset.path=scans/questions.csv", "method=direct", "cache=false", f"out={out}"]
    assert mccot("run", *served, *QUIET, *words) and mccot("delete", out, "--yes")
    assert set(Path().rglob("*")) == before


def test_delete_refuses_what_is_running_or_no_run(settings):
    assert mccot("run", *settings, "method=direct", "out=runs/a")
    with RunFolder("runs/a").locked(), pytest.raises(UserError, match="Another process"):
        mccot("delete", "a", "--yes")
    with pytest.raises(UserError, match="is no run"):
        mccot("delete", "cache", "--yes")
    assert len(answers("runs/a")) == 4


@pytest.mark.slow
def test_delete_takes_a_sweep_out_of_mlflow(served, provider):
    provider.reply = lambda request: "Withdrawn"
    assert mccot("run", *served, *make_questions(2), "judge=none", "-m", "method=blind,direct", "out=runs/sweep")
    assert mccot("delete", "runs/sweep", "--yes") and not os.listdir("runs")
    left = [file for file in Path().rglob("*") if file.is_file() and file.name != "questions.csv"]
    assert not [file for file in left for text in (b"Withdrawn", b"What is number") if text in file.read_bytes()]
