"""programs.run: records, resuming, sweeps and settings."""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from PIL import Image

from backends.errors import UserError
from eval.config import RunConfig
from eval.runs.store import RunFolder
from eval.settings import CONF, compose, from_command_line
from tests.commands import answers, call, finish, lines, make_questions, metrics, run, start
from tests.fakes import Failure


def test_a_run_records_every_step_and_score(provider, served, capsys):
    assert run(*served, *make_questions())
    record = answers()["q0"]
    assert (record["image"], record["reference"], record["error"]) == ("0.png", "truth0", None)
    assert [(step["stage"], step["specialist"], step["role"]) for step in record["steps"]] == [
        ("caption", None, "mllm"),
        ("assign", None, "llm"),
        *(
            (stage, name, role)
            for name in ("radiology", "anatomy", "pathology")
            for stage, role in (("guide", "llm"), ("observe", "mllm"))
        ),
        ("synthesize", None, "llm"),
    ]
    assert all(step["input_tokens"] and step["output_tokens"] and step["prompt"] for step in record["steps"])
    assert metrics() | {"n": 6, "n_failed": 0, "calls": 54, "accuracy": None, "cost": None, "f1": 0.0} == metrics()
    manifest = json.loads(Path("run/run.json").read_text())
    assert manifest["format_version"] == 1 and manifest["packages"]["dspy"] and manifest["prompt_fingerprint"]
    assert "not for diagnosis" in capsys.readouterr().out
    assert not any("truth" in request.prompt or "base64" in request.prompt for request in provider.requests)
    assert {(request.model, len(request.images)) for request in provider.requests} == {("model", 1), ("llm", 0)}


def test_a_failed_question_scores_as_empty_and_alone_is_repeated(provider, served):
    words = [*served, *make_questions(), "method=direct", "cache=false"]
    provider.reply = lambda request: Failure(400) if "2" in request.question else f"truth{request.question[-2]}"
    assert not run(*words)
    assert (metrics()["n_failed"], metrics()["exact"]) == (1, pytest.approx(500 / 6))
    provider.requests.clear()
    provider.reply = lambda request: "truth2"
    assert run(*words)
    assert len(provider.requests) == 1 and metrics()["exact"] == 100


def test_raising_the_limit_extends_the_default_folder(provider, served):
    words = [*served, *make_questions(), "method=direct", "cache=false", "out=null"]
    assert run(*words, "limit=2") and run(*words, "limit=5", "concurrency=2")
    (folder,) = Path("runs").iterdir()
    assert len(provider.requests) == len(lines(folder / "answers.jsonl")) == metrics(folder)["n"] == 5
    assert run(*words, "prompts=concise")
    assert len(list(Path("runs").iterdir())) == 2


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("prompts=concise", "prompts.synthesize"),
        ("llm.max_tokens.guide=9", "llm.max_tokens.guide"),
        ("method=mccot_no_guide", "method.guide"),
        ("image.window=lung", "image.window"),
        ("dataset.swap_images=true", "swap_images"),
        ("model.seed=4", "model.seed"),
    ],
)
def test_resuming_under_other_settings_is_refused_by_name(served, change, named):
    words = [*served, *make_questions(2, 2)]
    run(*words)
    before = Path("run/answers.jsonl").read_bytes(), metrics()
    with pytest.raises(UserError, match=named):
        run(*words, change)
    assert (Path("run/answers.jsonl").read_bytes(), metrics()) == before


def test_resuming_with_other_data_is_refused(served):
    words = [*served, *make_questions(), "method=direct"]
    run(*words)
    Image.new("L", (9, 9)).save("1.png")
    with pytest.raises(UserError, match="images changed: .*1.png"):
        run(*words)
    make_questions(7)
    with pytest.raises(UserError, match="dataset.questions"):
        run(*words)


def test_a_second_process_on_a_folder_is_refused(served):
    with RunFolder("run").locked(), pytest.raises(UserError, match="Another process"):
        run(*served)


def test_a_moved_project_resumes(provider, served, monkeypatch):
    Path("old").mkdir()
    monkeypatch.chdir("old")
    words = [*served, *make_questions(), "method=direct", "cache=false"]
    run(*words)
    shutil.copytree(".", "../new")
    monkeypatch.chdir("../new")
    assert run(*words) and len(provider.requests) == 6


def test_swapped_images_are_never_the_questions_own(provider, served):
    run(*served, *make_questions(), "method=direct", "dataset.swap_images=true")
    for request in provider.requests:
        assert request.images[0].tobytes() != Image.open(f"{int(request.question[-2]) % 3}.png").tobytes()
    assert all(record["shown"] not in (None, record["image"]) for record in answers().values())


def test_a_sweep_shares_calls_and_checks_all_keys_first(provider, served):
    questions = make_questions(2)
    assert run(*served, *questions, "--multirun", "method=mccot,mccot_mllm_summary")
    assert len(list(Path("run").iterdir())) == 2 and len(provider.requests) == 2 * 9 + 2
    provider.requests.clear()
    with pytest.raises(UserError, match="DEEPSEEK_API_KEY"):
        run(
            *provider.plays("model"),
            *questions,
            "-m",
            "llm=api,deepseek",
            "llm.name=deepseek/x",
            f"llm.api_base={provider.address}",
            "method=qvix",
        )
    assert not provider.requests


@pytest.mark.parametrize("sweep", [["-m", "dataset=slake,vqa_rad"], ["experiment=table4"]])
@pytest.mark.parametrize("root", ["2024", "my scans (2)/é", "C:\\scans\\", "${HOME}"])
def test_a_sweep_takes_settings_that_the_default_choices_lack(sweep, root, monkeypatch):
    words = [f"dataset.root={root}", "image.window=[40,80]", "image.frame=null", "llm.max_tokens.default=7"]
    monkeypatch.setattr("sys.argv", ["run", *sweep, *words, "method=direct"])
    runs = [config.resolved for config in from_command_line(RunConfig)]
    assert {"slake", "vqa_rad"} <= {settings["dataset"]["name"] for settings in runs}
    for settings in runs:
        assert settings["dataset"]["root"] == root and settings["llm"]["max_tokens"]["default"] == 7
        assert settings["image"]["window"] == [40, 80] and settings["image"]["frame"] is None


@pytest.mark.parametrize(
    ("experiment", "rows", "datasets"),
    [("table3", 13, 1), ("table4", 4, 3), ("table5", 12, 1), ("table6", 12, 1), ("modules", 4, 1)],
)
def test_a_dry_run_counts_and_calls_nothing(provider, experiment, rows, datasets, capsys, monkeypatch):
    monkeypatch.setattr("litellm.completion", None)
    sweeps = yaml.safe_load((CONF / "experiment" / f"{experiment}.yaml").read_text())["hydra"]["sweeper"]["params"]
    assert sorted(sweeps["dataset"].split(",")) == ["path_vqa", "slake", "vqa_rad"]
    words = [f"experiment={experiment}", "dry_run=true", f"judge.api_base={provider.address}"]
    assert call("programs.run", *words, *["dataset=slake"] * (datasets == 1))  # Hydra takes half a second a run.
    output = capsys.readouterr().out
    names = [line.split()[0] for line in output.splitlines() if line.strip()]
    assert sum(name in ("slake", "vqa_rad", "path_vqa") for name in names) == rows * datasets
    assert f"{rows * (645 if datasets == 1 else 2219):,}" in output and "1,935 to 5,805" in output and "$" in output
    assert not provider.requests and not Path("runs").exists()


def test_an_experiment_can_be_pointed_at_other_models(provider):
    provider.reply = lambda request: "4" if request.model == "judge" else None
    assert run("experiment=modules", *provider.plays("model", "llm", "judge"), *make_questions(2))
    assert sorted(metrics(folder)["calls"] for folder in Path("run").iterdir()) == [14, 14, 14, 18]


@pytest.mark.parametrize(
    "file",
    [
        file
        for group in ("model", "llm", "judge", "method", "prompts", "dataset", "executor")
        for file in sorted((CONF / group).iterdir())
    ],
    ids=lambda file: f"{file.parent.name}={file.stem}",
)
def test_every_choice_composes(file):
    assert compose(RunConfig, [f"{file.parent.name}={file.stem}"]).choices[file.parent.name] == file.stem


@pytest.mark.parametrize(
    "path", ["My data (1)/q, final.csv", "扫描/问题.csv", "007", "1e3", r"C:\data\it's.csv", "a${b}.csv", "a=b.csv"]
)
def test_paths_need_no_hydra_quoting(path):
    assert compose(RunConfig, ["dataset=file", f"dataset.path={path}"]).dataset.path == path


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("limit=0", "from 1 up"),
        ("limit=ten", "whole number"),
        ("concurrency=-1", "concurrency"),
        ("cache=maybe", "true or false"),
        ("limt=3", "no setting limt"),
        ("model=lava", "llava"),
        ("llm=hf", "llm.name"),
        ("dataset=file", "dataset.path"),
        ("image.window=lungs2", "lung"),
        ("prompts=file", "prompts.path"),
        ("dataset.split=dev", "validation"),
        ("+llm.api_key=sk-1", "export"),
    ],
)
def test_mistakes_name_their_cause(provider, word, message):
    with pytest.raises(UserError, match=message):
        run(*provider.plays("model"), word) if word != "model=lava" else run(word)


def test_a_mistake_exits_1_with_no_traceback():
    code, output = finish(start("programs.run", "method=mcot"))
    assert code == 1 and "mccot" in output and "Traceback" not in output


@pytest.mark.parametrize(
    "module",
    [
        "programs.run",
        "programs.ask",
        "programs.bench",
        "eval.score",
        "eval.compare",
        "eval.report",
        "eval.export",
        "eval.losses",
        "optimize.run",
    ],
)
def test_help_imports_nothing_heavy(module):
    code, output = finish(start(module, "--help", PYTHONPROFILEIMPORTTIME="1"))
    imported = {line.rpartition("|")[2].strip() for line in output.splitlines()}
    assert (
        code == 0 and "not for diagnosis" in output and not imported & {"torch", "litellm", "mlflow", "dspy", "scipy"}
    )
