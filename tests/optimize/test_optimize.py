"""The optimisers, on a model that answers rightly only when told, or shown, to be brief."""

import json
import re
import shutil
from pathlib import Path

import pytest
from PIL import Image

from backends.errors import StopRun, UserError
from eval.runs.store import RunFolder
from programs.mccot import MCCoT
from programs.variants import stage_prompts
from tests.commands import QUIET, answers, call, finish, make_questions, metrics, run, start, write_rows
from tests.fakes import Failure
from tests.near_copies import copy_of, scan
from tests.stores import Logged, copy_empty_store

BETTER = "Be brief."

pytestmark = pytest.mark.slow


def improvable(request):
    if request.model == "reflector":
        return BETTER
    number = int(re.search(r"\d+", request.question)[0])
    brief = BETTER in request.prompt or len(request.body["messages"]) > 1 or number % 3 == 0
    return f"Answer: truth{number}" if brief else "Answer: a long story"


@pytest.fixture
def compiling(provider, served):
    provider.reply = improvable
    reflection = ["reflection=api", "reflection.name=hosted_vllm/reflector", f"reflection.api_base={provider.address}"]
    return [*served, *reflection, *make_questions(12, 4), "method=blind", "out=compiled", "optimizer.budget=30", *QUIET]


def compiled():
    return json.loads(Path("compiled/prompts.json").read_text())


@pytest.mark.parametrize("optimizer", ["gepa", "mipro", "bootstrap"])
def test_an_improvable_prompt_is_improved_saved_and_loaded(served, compiling, optimizer, capsys):
    assert call("optimize.run", *compiling, f"optimizer={optimizer}")
    assert compiled()["metrics"]["f1_before"] < compiled()["metrics"]["f1_after"] == 100
    assert "blind: changed" in capsys.readouterr().out
    run(*served, *make_questions(20, 5), "method=blind", "prompts=file", "prompts.path=compiled/prompts.json")
    left_out = {"n": 4, "overlap_images": 4, "overlap_questions": 16, "overlap_left_out": 16}
    assert metrics() | {"f1": 100, **left_out} == metrics()
    assert ("not zero-shot" in RunFolder("run").name) == (optimizer == "bootstrap")


@pytest.mark.parametrize("optimizer", ["gepa", "mipro", "bootstrap"])
def test_only_the_named_stages_change_and_no_image_reaches_reflection_or_the_file(provider, compiling, optimizer):
    provider.reply = lambda request: (
        BETTER if request.model == "reflector" else improvable(request) if "Findings" in request.prompt else None
    )
    caption = {"instructions": "Describe it.", "demos": [{"question": "What is 7?", "caption": "A scan."}]}
    begun = {"format_version": 1, "optimizer": "gepa", "stages": {"caption": caption}, "tuned_on": {"images": []}}
    Path("start.json").write_text(json.dumps(begun))
    words = [f"optimizer={optimizer}", "method=mccot", "prompts=file", "prompts.path=start.json"]
    words += ["optimizer.stages=[synthesize,observe]", "optimizer.budget=24", "limit=8", "specialists=[anatomy]"]
    assert call("optimize.run", *compiling, *words)
    reflected = [json.dumps(request.body) for request in provider.requests if request.model == "reflector"]
    assert bool(reflected) == (optimizer != "bootstrap") and compiled()["improved"]
    assert not any(re.search("base64|image_url|127.0.0.1", text) for text in (*reflected, json.dumps(compiled())))
    stages, paper = compiled()["stages"], stage_prompts(MCCoT(without=["radiology", "pathology"]))
    assert stages.pop("caption") == caption
    assert {name for name, prompt in stages.items() if prompt != paper[name]} - {"observe"} == {"synthesize"}


def test_reflection_is_shown_only_the_stages_own_fields(provider, compiling):
    assert call("optimize.run", *compiling, "optimizer=gepa", "optimizer.budget=12")
    prompts = [request.prompt for request in provider.requests if request.model == "reflector"]
    labels = set(re.findall(r"^(?:\d+\. )?([A-Z][a-z ]+):", "\n".join(prompts), re.MULTILINE))
    assert labels == {"Cases", "Question", "Answer", "Feedback", "Current instruction"}


def test_a_misspelt_stage_is_refused_before_any_call(provider, compiling):
    with pytest.raises(UserError, match="names blond.*stages are: blind"):
        call("optimize.run", *compiling, "optimizer=mipro", "optimizer.stages=blond")
    assert not provider.requests


def test_nothing_to_improve_is_a_success_and_is_logged(provider, compiling, capsys):
    copy_empty_store()
    provider.reply = lambda request: "always this"
    assert call("optimize.run", *compiling, "tracking.enabled=true", "optimizer.budget=12")
    assert "Nothing improved" in capsys.readouterr().out and not compiled()["improved"]
    assert "always this" not in compiled()["stages"]["blind"]["instructions"]
    assert {"f1_before", "f1_after", "calls"} <= Logged().runs[0].data.metrics.keys()


def test_repeating_the_command_keeps_one_entry_and_the_whole_cost(provider, compiling):
    copy_empty_store()
    words = [*compiling, "optimizer=bootstrap", "tracking.enabled=true", "llm.input_price=9", "llm.output_price=9"]
    with pytest.raises(StopRun):
        call("optimize.run", *words, "max_calls=3")
    assert call("optimize.run", *words)
    first, asked = compiled(), len(provider.requests)
    assert call("optimize.run", *words, "concurrency=3", "cache=false") and compiled() == first
    assert first["metrics"]["calls"] == asked == len(provider.requests)
    assert [entry.data.metrics["cost"] for entry in Logged().runs] == [first["metrics"]["cost"]]
    assert call("optimize.run", *words, "optimizer.demos=1") and compiled()["stages"] != first["stages"]
    assert len(Logged().runs) == 2 and json.loads(next(Path("compiled").glob("prompts-*.json")).read_text()) == first


def test_other_caps_go_on_in_the_same_folder(provider, compiling):
    words = [word for word in compiling if word != "out=compiled"]
    with pytest.raises(StopRun):
        call("optimize.run", *words, "max_calls=3", "concurrency=1")
    Path(*Path("runs").iterdir()).rename("runs/compiled-blind-gepa-as_a_release_named_it")
    assert call("optimize.run", *words, "max_calls=900", "concurrency=5")
    (folder,) = Path("runs").iterdir()
    assert json.loads((folder / "prompts.json").read_text())["metrics"]["calls"] == len(provider.requests)
    assert not any(path.stat().st_mode & 0o077 for path in (folder, *folder.glob("*.json")))


def test_choices_are_tuned_for_choice_accuracy(provider, compiling):
    make_questions(8, 4, options="no|yes", answer="B")
    provider.reply = lambda request: BETTER if request.model == "reflector" else "AB"[BETTER in request.prompt]
    assert call("optimize.run", *compiling)
    scores = compiled()["metrics"]
    assert (scores["choice_accuracy_before"], scores["choice_accuracy_after"]) == (0, 100) and "f1_after" not in scores


@pytest.mark.parametrize("word", ["+optimizer.depth=2", "optimizer.demos=2", "+optimizer.candidates=2"])
def test_a_setting_that_the_optimizer_does_not_read_is_refused(compiling, word):
    with pytest.raises(UserError, match="no setting optimizer"):
        call("optimize.run", *compiling, "optimizer=gepa", word)


def test_a_failing_judge_is_not_taken_for_wrong_answers(provider, compiling):
    provider.reply = lambda request: "Hm." if request.model == "judge" else improvable(request)
    with pytest.raises(UserError, match="questions to choose on were answered and graded"):
        call("optimize.run", *compiling, "optimizer=bootstrap", *provider.plays("judge"))
    assert not Path("compiled/prompts.json").exists()


@pytest.mark.parametrize("optimizer", ["gepa", "mipro"])
def test_failed_reflection_is_an_error(provider, compiling, optimizer):
    provider.reply = lambda request: Failure(400, "no thanks") if request.model == "reflector" else improvable(request)
    with pytest.raises(UserError, match="Reflection failed.*no thanks"):
        call("optimize.run", *compiling, f"optimizer={optimizer}")
    assert not Path("compiled/prompts.json").exists()


def test_a_spent_budget_is_not_taken_for_no_improvement(provider, compiling):
    with pytest.raises(StopRun, match="max_calls=8"):
        call("optimize.run", *compiling, "max_calls=8")
    assert len(provider.requests) == 8


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["dataset.split=paper"], "test questions"),
        (["dataset.split=test"], "test questions"),
        (["dataset=vqa_rad"], "no split validation"),
    ],
)
def test_test_questions_are_refused(served, words, message):
    with pytest.raises(UserError, match=message):
        call("optimize.run", *served, *QUIET, "dataset.path=.", *words)


def test_tuned_on_images_and_patients_are_left_out_whatever_they_are_called(served, compiling):
    make_questions(1, 6)
    asked = {"question": "Is 1 new?", "answer": "truth1"}
    write_rows("questions.csv", [{"image": f"{n}.png", "patient_id": f"P{n}", **asked} for n in range(4)])
    call("optimize.run", *compiling, "optimizer=bootstrap")
    Image.open("0.png").save("renamed.bmp")
    rows = [("copy", "renamed.bmp", "P7"), ("patient", "4.png", "p1"), ("new", "5.png", "P8")]
    write_rows("other.csv", [{"id": id_, "image": image, "patient_id": who, **asked} for id_, image, who in rows])
    words = [*served, "dataset=file", "dataset.path=other.csv", "method=blind", "prompts=file", "prompts.path=compiled"]
    run(*words)
    assert list(answers()) == ["new"] and (metrics()["overlap_images"], metrics()["overlap_left_out"]) == (1, 2)
    run(*words, "dataset.swap_images=true", "out=swapped")
    assert list(answers("swapped")) == ["new"]
    run(*words, "keep_tuned_on=true")
    assert (metrics()["n"], metrics()["overlap_left_out"]) == (3, 0) and "tuned on" in RunFolder("run").name
    with pytest.raises(UserError, match="4 of these 4 questions. Test on others"):
        run(*words, "dataset.path=questions.csv", "out=all")


def test_a_prompt_file_cannot_run_code(served):
    Path("bad.yaml").write_text("direct: !!python/object/apply:os.mkdir [ran]")
    with pytest.raises(UserError, match="cannot be read"):
        run(*served, "prompts=file", "prompts.path=bad.yaml")
    assert not Path("ran").exists()


def test_near_copies_stay_on_one_side_of_the_tuning_and_out_of_the_test(served, compiling):
    for number in range(4):
        scan(number).save(f"{number}.png")
        Path(f"{number}.jpg").write_bytes(copy_of(scan(number)))

    def questions(file, *names):
        write_rows(file, [{"id": name, "image": name, "question": "Is 3 new?", "answer": "truth3"} for name in names])
        return ["dataset=file", f"dataset.path={file}"]

    with pytest.raises(UserError, match="two images that are no near copies"):
        call("optimize.run", *compiling, *questions("same.csv", "0.png", "0.jpg"))
    assert call("optimize.run", *compiling, *questions("tuning.csv", "0.png", "1.jpg"), "optimizer=bootstrap")
    words = [*served, "method=blind", "prompts=file", "prompts.path=compiled"]
    run(*words, *questions("test.csv", "0.png", "0.jpg", "1.png", "2.png", "3.jpg"))
    assert set(answers()) == {"2.png", "3.jpg"}
    assert (metrics()["overlap_near_copies"], metrics()["overlap_left_out"]) == (2, 3)


OWN_METRICS = """
def precision(answer, reference):
    return sum(word == reference for word in answer.split()) / len(answer.split())

def length(answer, reference):
    return None if reference == "truth1" else len(answer.split())

length.higher_is_better = False

def broken(answer, reference):
    return 1 / (reference not in ("truth1", "truth2") or answer != reference) - (answer != reference)
"""


@pytest.mark.parametrize(
    ("optimizer", "words", "name", "best"),
    [
        ("gepa", ["optimizer.metric=tuned_for.precision"], "precision", 1),
        ("bootstrap", ["optimizer.metric=length", "metrics=[tuned_for.length]"], "length", 1),
        ("mipro", ["optimizer.metric=exact"], "exact", 100),
    ],
)
def test_any_metric_is_tuned_for_and_calls_no_judge(provider, compiling, own_metrics, optimizer, words, name, best):
    assert call("optimize.run", *compiling, f"optimizer={optimizer}", *words, *provider.plays("judge"))
    assert compiled()["improved"] and (compiled()["metric"], compiled()["metrics"][f"{name}_after"]) == (name, best)
    assert "judge" not in {request.model for request in provider.requests}


@pytest.fixture
def own_metrics(workplace, monkeypatch):
    Path("tuned_for.py").write_text(OWN_METRICS)
    monkeypatch.syspath_prepend(workplace)


def test_prompts_that_fail_do_not_win_where_less_is_better(provider, compiling, own_metrics):
    provider.reply = lambda request: (
        Failure(400) if request.model == "llm" and BETTER in request.prompt else improvable(request)
    )
    call("optimize.run", *compiling, "optimizer.metric=tuned_for.length", "optimizer.budget=16")
    assert not compiled()["improved"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("f2", "Did you mean f1|Ours are"),
        ("accuracy", "needs a judge"),
        ("choice_accuracy", "applies to none"),
        ("tuned_for.broken", "broken failed on question"),
    ],
)
def test_a_metric_that_cannot_be_tuned_for_is_named(compiling, own_metrics, name, message):
    with pytest.raises(UserError, match=message):
        call("optimize.run", *compiling, f"optimizer.metric={name}")


def test_a_kill_loses_none_of_the_cost(provider, compiling):
    words = [*compiling, "optimizer=bootstrap", "concurrency=1", "llm.input_price=9", "llm.output_price=9"]
    assert call("optimize.run", *words, "out=whole")
    whole = json.loads(Path("whole/prompts.json").read_text())["metrics"]
    shutil.rmtree("cache")
    provider.requests.clear()
    provider.reply = lambda request: process.kill() if len(provider.requests) == 5 else improvable(request)
    process = start("optimize.run", *words)
    assert finish(process)[0] < 0 and call("optimize.run", *words)
    spent = compiled()["metrics"]
    assert spent["calls"] == len(provider.requests) == whole["calls"] + 1
    assert spent["cost"] == pytest.approx(whole["cost"]) and spent["cost"] > 0


def test_a_sweep_shares_its_cap(provider, compiling):
    with pytest.raises(StopRun, match="max_calls=30"):
        call("optimize.run", *compiling, "-m", "seed=0,1,2", "optimizer=bootstrap", "cache=false", "max_calls=30")
    assert len(provider.requests) == 30 and Path("compiled/1/prompts.json").exists()
