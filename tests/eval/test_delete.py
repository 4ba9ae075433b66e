"""`mccot delete` takes all that a run left, and nothing else."""

import base64
import json
import os
import shutil
from pathlib import Path

import pytest

from backends.errors import StopRun, UserError
from tests.commands import QUIET, ROOT, make_questions, mccot, write_rows


@pytest.fixture
def settings(served):
    return [*served, *make_questions(4, 4), *QUIET, "method=direct"]


def files(folder="."):
    return {path for path in Path(folder).rglob("*") if path.parts[0] != "cache"}


@pytest.mark.slow
def test_an_audit_among_the_users_images_leaves_them_all(settings):
    Path("images").mkdir()
    for number in range(4):
        shutil.move(f"{number}.png", f"images/{number:024}.png")
    rows = [{"image": f"images/{n:024}.png", "question": "What?", "answer": f"truth{n}"} for n in range(4)]
    write_rows("questions.csv", rows)
    before = files()
    assert mccot("audit", *settings, "limit=3", "checks=[degrade,other_image]", "out=.")
    assert mccot("delete", ".", "--yes") and files() == before


@pytest.mark.slow
def test_a_stopped_audit_goes_by_its_beginning_with_its_images(settings):
    with pytest.raises(StopRun):
        mccot("audit", *settings, "checks=[degrade]", "max_calls=5")
    assert list(Path("runs").glob("*/images/*.png"))
    assert mccot("delete", "audit-q", "--yes") and not os.listdir("runs")


def test_links_and_an_empty_name_take_no_run_that_was_not_named(settings):
    assert mccot("run", *settings, "out=elsewhere/a") and mccot("run", *settings, "out=runs/paper/b")
    Path("runs/paper/a").symlink_to(Path("elsewhere/a").absolute())
    with pytest.raises(UserError, match="empty"):
        mccot("delete", "", "--yes")
    assert mccot("delete", "runs/paper", "--yes") and Path("elsewhere/a/run.json").exists()
    assert mccot("delete", "runs/paper/a", "--yes") and not os.listdir("runs/paper") + os.listdir("elsewhere")


def test_images_inside_a_table_go_with_the_last_run_that_shows_them(settings):
    cells = [f"data:image/png;base64,{base64.b64encode(Path(f'{n}.png').read_bytes()).decode()}" for n in range(4)]
    write_rows("questions.csv", [{"image": cell, "question": "What?", "answer": "it"} for cell in cells])
    assert mccot("run", *settings, "limit=1", "out=runs/a") and mccot("run", *settings, "limit=2", "out=runs/b")
    assert mccot("delete", "b", "--yes") and len(os.listdir("cache/datasets/embedded")) == 1
    assert mccot("delete", "a", "--yes") and not os.listdir("cache/datasets/embedded")


@pytest.mark.slow
def test_a_compilation_is_listed_and_goes_once_no_run_uses_it(settings, provider, capsys):
    provider.reply = lambda request: "truth1 withdrawn"
    assert mccot("optimize", *settings, "optimizer=bootstrap", "tracking.enabled=true", "out=runs/tuned")
    assert mccot("run", *settings, "prompts=file", "prompts.path=runs/tuned", "keep_tuned_on=true")
    capsys.readouterr()
    assert mccot("runs", "--json")
    listed = [(row["method"], row["state"]) for row in json.loads(capsys.readouterr().out)]
    assert listed == [("optimize direct", "finished"), ("direct", "finished")]
    with pytest.raises(UserError, match="a run uses its prompts"):
        mccot("delete", "tun", "--yes")
    assert mccot("delete", "last", "--yes") and mccot("delete", "tun", "--yes") and not os.listdir("runs")
    assert "the MLflow entry" in capsys.readouterr().out
    assert not [file for file in Path().rglob("*") if file.is_file() and b"withdrawn" in file.read_bytes()]


def test_the_runs_of_5bb2790_go_and_their_inputs_stay():
    shutil.copytree(ROOT / "tests/fixtures/5bb2790", ".", dirs_exist_ok=True)
    shutil.copy("open.csv", inside := next(Path("runs").glob("open-*")))
    manifest = (inside / "run.json").read_text().replace('"open.csv"', f'"{inside}/open.csv"')
    (inside / "run.json").write_text(manifest)
    stays = files() - files("runs") | {inside, inside / "open.csv"}
    assert mccot("runs") and mccot("delete", "mix", "vol", "open-", "runs/predictions", "--yes")
    assert files() == stays
