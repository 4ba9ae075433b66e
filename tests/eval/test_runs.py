"""programs.run: records, resuming and sweeps."""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from PIL import Image

from backends.errors import UserError
from eval.runs.store import RunFolder
from eval.settings import CONF
from tests.commands import answers, call, lines, make_questions, metrics, run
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


@pytest.mark.slow
@pytest.mark.parametrize(("experiment", "rows", "datasets"), [("table4", 4, 3), ("table5", 12, 1)])
def test_a_dry_run_counts_and_calls_nothing(provider, experiment, rows, datasets, capsys, monkeypatch):
    monkeypatch.setattr("litellm.completion", None)
    sweeps = yaml.safe_load((CONF / "experiment" / f"{experiment}.yaml").read_text())["hydra"]["sweeper"]["params"]
    assert sorted(sweeps["dataset"].split(",")) == ["path_vqa", "slake", "vqa_rad"]
    words = [f"experiment={experiment}", "dry_run=true", f"judge.api_base={provider.address}"]
    assert call("programs.run", *words, *["dataset=slake"] * (datasets == 1))
    output = capsys.readouterr().out
    names = [line.split()[0] for line in output.splitlines() if line.strip()]
    assert sum(name in ("slake", "vqa_rad", "path_vqa") for name in names) == rows * datasets
    assert f"{rows * (645 if datasets == 1 else 2219):,}" in output and "1,935 to 5,805" in output and "$" in output
    assert not provider.requests and not Path("runs").exists()


def test_an_experiment_can_be_pointed_at_other_models(provider):
    provider.reply = lambda request: "4" if request.model == "judge" else None
    assert run("experiment=modules", *provider.plays("model", "llm", "judge"), *make_questions(2))
    assert sorted(metrics(folder)["calls"] for folder in Path("run").iterdir()) == [14, 14, 14, 18]


def test_only_its_owner_reads_the_run_of_ones_own_data(served):
    Path("run").mkdir(mode=0o755)
    assert run(*served, *make_questions(2), "method=direct")
    assert not [path for path in (Path("run"), *Path("run").rglob("*")) if path.stat().st_mode & 0o077]
    assert run(*served, "method=direct", "limit=1", "out=demo")
    assert Path("demo/answers.jsonl").stat().st_mode == Path("questions.csv").stat().st_mode


def test_share_is_remembered_until_it_is_given_again(served):
    def shared(*words):
        assert run(*served, *make_questions(2, site="north"), "method=direct", *words)
        return RunFolder("run").manifest["settings"]["share"]

    assert (shared(), shared("share=[site]"), shared(), shared("share=[]")) == (None, ["site"], ["site"], [])


def test_the_demo_asks_about_one_frame_of_its_film(provider, served):
    assert run(*served, "method=direct") and len(provider.requests) == 8
