"""What earlier releases stored opens and resumes. Their own code wrote the fixtures, which are never edited."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from backends.budget import Budget
from backends.calls import Call, Picture, Slot, Turn
from backends.errors import UserError
from backends.roles import open_model
from eval.config import RunConfig
from eval.runs.plan import Plan
from eval.settings import compose
from programs.api import load, open_run
from programs.build import recipe_of
from tests.commands import ROOT, answers, call, metrics, run, write_rows

FIXTURES = ROOT / "tests" / "fixtures"
PROMISED = json.loads((FIXTURES / "0fb4577" / "promised.json").read_text())
COMMANDS = json.loads((FIXTURES / "5bb2790" / "commands.json").read_text())
ROUTED = [
    word.format(role)
    for role in ("model", "llm")
    for word in ("{}=api", "{0}.name=hosted_vllm/{0}", "{}.api_base=http://127.0.0.1:8000/v1")
]
"""Keys and folder names cover the server's address, so it is fixed. `redirected` sends the calls elsewhere."""
CALLS = [
    Call((Turn("user", "What?"),), 8),
    Call((Turn("system", "Be brief."), Turn("user", "肝?", (Picture("bm8="),))), 9, 0.7, 3, wants_confidence=True),
    Call((Turn("user", "What?"),), 8, form=(Slot("a", "A", "optional", 4, lead="So", ranking="Of", shortlist=0.1),)),
    Call(
        (Turn("user", "What?"),), 8, form=(Slot("a", "A", "choice", choices=("Yes", "No")), Slot("b", "B", "list", 3))
    ),
]


@pytest.fixture
def redirected(provider, monkeypatch):
    import litellm

    send = litellm.completion
    monkeypatch.setattr(litellm, "completion", lambda **call: send(**{**call, "api_base": provider.address}))
    return provider


@pytest.fixture
def first():
    shutil.copytree(FIXTURES / "v1", ".", dirs_exist_ok=True)
    shutil.copytree(FIXTURES / "0fb4577" / "replies", "cache/replies")


@pytest.fixture
def second(monkeypatch):
    shutil.copytree(FIXTURES / "5bb2790", ".", dirs_exist_ok=True)
    monkeypatch.syspath_prepend(Path.cwd())
    yield
    sys.modules.pop("mine", None)


def test_a_run_folder_is_compared_reported_exported_and_scored_again(first, provider):
    before = metrics()
    shutil.copytree("run", "copy")
    assert call("eval.compare", "run", "copy", "out=c.json") and call("eval.report", "run")
    assert {row["delta"] for row in json.loads(Path("c.json").read_text())} == {0}
    assert call("eval.export", "run", "out=a.csv")
    assert all(record["answer"] in Path("a.csv").read_text(encoding="utf-8") for record in answers().values())
    provider.reply = lambda request: "4"
    assert call("eval.score", "run", *provider.plays("judge"), "tracking.enabled=false")
    assert metrics().items() >= (before | {"accuracy": 100, "judge_cost": None}).items()


def test_a_run_folder_resumes(first, provider):
    manifest = json.loads(Path("run/run.json").read_text())
    for role in ("model", "llm"):  # The server had another port then.
        manifest["identity"][role]["api_base"] = provider.address
    Path("run/run.json").write_text(json.dumps(manifest))
    assert run(*provider.plays("model", "llm"), "dataset=file", "dataset.path=questions.csv")
    assert metrics()["n"] == 6 and len(provider.requests) == 4 * 9


def test_compiled_prompts_load_whole(first, served):
    stages = json.loads(Path("prompts.json").read_text())["stages"]
    program = load(*served, "prompts=file", "prompts.path=prompts.json")
    assert {
        name: {"instructions": stage.signature.instructions, "demos": stage.demos}
        for name, stage in program.stages().items()
    } == stages
    assert stages["synthesize"]["demos"][0]["answer"] in program("0.png", "What?").steps[-1].prompt


def test_a_later_format_is_refused_by_name(first, served):
    for file in (Path("run/run.json"), Path("prompts.json")):
        file.write_text(json.dumps({**json.loads(file.read_text()), "format_version": 99}))
    with pytest.raises(UserError, match="version 99"):
        call("eval.report", "run")
    with pytest.raises(UserError, match="version 99"):
        load(*served, "prompts=file", "prompts.path=prompts.json")


@pytest.mark.slow
def test_default_folders_keep_their_names(first):
    """Given the small models' former limits. The two that are prompted otherwise now must not mix their answers."""
    limits = "{default:40,field:20,caption:36,assign:20,guide:36,observe:32,synthesize:32,qvix_questions:64}"
    for command, name in PROMISED["folders"].items():
        words = [*command.split(), "keep_tuned_on=true"]
        for role, settings in compose(RunConfig, words).resolved.items():
            if role in ("model", "llm") and settings.get("stop_after"):
                words += [f"+{role}.max_tokens={limits}", f"{role}.stop_after=null"]
        config = compose(RunConfig, words)
        is_mended = "=llava" in command or "=deepseek_vl" in command
        assert (Plan(config, recipe_of(config)).folder.path.name == name) != is_mended, command


def test_cache_keys_stay():
    engine = open_model("llm", compose(RunConfig, ROUTED).llm, None, Budget()).engine
    keys = [engine._key(call) for call in CALLS]
    engine.identity = PROMISED["local_identity"]
    assert keys + [engine._key(call) for call in CALLS] == PROMISED["keys"]


def test_a_local_models_identity_stays(tiny_models):
    before = PROMISED["local_identity"]
    config = compose(RunConfig, ["llm=hf", f"llm.name={before['name']}", "llm.dtype=float32"])
    assert open_model("llm", config.llm, None, Budget()).engine.identity | {"revision": before["revision"]} == before


@pytest.mark.slow
def test_every_method_sends_its_released_prompts_and_the_released_cache_answers_them(first, redirected):
    """The baselines were not shown the history then."""
    write_rows("bare.csv", [{"id": "q3", "image": "3.png", "question": "What is number 3?", "answer": "truth3"}])
    for method, prompts in PROMISED["prompts"].items():
        file = "questions.csv" if "A cough" in "".join(prompts) else "bare.csv"
        assert run(*ROUTED, "dataset=file", f"dataset.path={file}", "limit=1", f"method={method}", f"out={method}")
        assert [step["prompt"] for step in answers(method)["q3"]["steps"]] == prompts, method
    assert not redirected.requests


@pytest.mark.parametrize("name", ["mixed", "volumes", "open", "predictions"])
def test_runs_of_5bb2790_open_whole(second, name):
    (folder,) = Path("runs").glob(f"{name}*")
    stored = open_run(folder)
    assert list(stored.frame()["id"]) == json.loads((folder / "run.json").read_text())["question_ids"]
    assert stored.metrics.items() >= metrics(folder).items() and call("eval.report", folder, "out=report.html")


@pytest.mark.parametrize(("name", "calls"), [("mixed", None), ("volumes", 1), ("own", 2)])
def test_runs_of_5bb2790_resume_as_they_began(second, redirected, name, calls):
    folders = {folder: answers(folder) for folder in Path("runs").iterdir()}
    redirected.reply = lambda request: "3" if request.model == "judge" else None
    for _ in range(2):
        assert call("programs.run", *COMMANDS[name], "cache=false")
    (grown,) = (folder for folder in Path("runs").iterdir() if len(answers(folder)) != len(folders[folder]))
    assert all(answers(grown)[id_]["steps"] == record["steps"] for id_, record in folders[grown].items())
    assert calls in (None, len(redirected.requests))
    if name == "volumes":
        assert len({record["scan"]["sha256"] for record in answers(grown).values()}) == 1


def test_the_cache_and_the_prompts_of_5bb2790_are_used(second, redirected):
    assert call("programs.run", *COMMANDS["own"], "limit=2", "out=again") and not redirected.requests
    program = load(*ROUTED, "method=direct", "prompts=file", "prompts.path=compiled/prompts.json")
    assert "truth0" in program("3.png", "What?").steps[-1].prompt
