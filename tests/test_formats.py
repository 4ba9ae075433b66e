"""What format version 1 stored still opens. The files in fixtures/v1 are never edited."""

import json
import shutil
from pathlib import Path

import pytest

from backends.errors import UserError
from programs.build import load
from tests.commands import ROOT, answers, call, metrics, run


@pytest.fixture(autouse=True)
def stored():
    shutil.copytree(ROOT / "tests" / "fixtures" / "v1", ".", dirs_exist_ok=True)


def test_a_run_folder_is_compared_reported_exported_and_scored_again(provider):
    before = metrics()
    shutil.copytree("run", "copy")
    assert (
        call("eval.compare", "run", "copy", "out=c.json")
        and call("eval.report", "run")
        and call("eval.export", "run", "out=a.csv")
    )
    assert {row["delta"] for row in json.loads(Path("c.json").read_text())} == {0}
    assert all(record["answer"] in Path("a.csv").read_text(encoding="utf-8") for record in answers().values())
    provider.reply = lambda request: "4"
    assert call("eval.score", "run", *provider.plays("judge"), "tracking.enabled=true")
    assert metrics().items() >= (before | {"accuracy": 100, "judge_cost": None}).items()


def test_a_run_folder_resumes(provider):
    manifest = json.loads(Path("run/run.json").read_text())
    for role in ("model", "llm"):  # The server had another port then.
        manifest["identity"][role]["api_base"] = provider.address
    Path("run/run.json").write_text(json.dumps(manifest))
    assert run(*provider.plays("model", "llm"), "dataset=file", "dataset.path=questions.csv")
    assert metrics()["n"] == 6 and len(provider.requests) == 4 * 9


def test_compiled_prompts_load_whole(served):
    stages = json.loads(Path("prompts.json").read_text())["stages"]
    program = load(*served, "prompts=file", "prompts.path=prompts.json")
    assert {
        name: {"instructions": stage.signature.instructions, "demos": stage.demos}
        for name, stage in program.stages().items()
    } == stages
    assert stages["synthesize"]["demos"][0]["answer"] in program("0.png", "What?").steps[-1].prompt


def test_a_later_format_is_refused_by_name(served):
    for file in (Path("run/run.json"), Path("prompts.json")):
        file.write_text(json.dumps({**json.loads(file.read_text()), "format_version": 99}))
    with pytest.raises(UserError, match="version 99"):
        call("eval.report", "run")
    with pytest.raises(UserError, match="version 99"):
        load(*served, "prompts=file", "prompts.path=prompts.json")
