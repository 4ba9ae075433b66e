"""The optimisers, on a model that answers rightly only when told, or shown, to be brief."""

import json
import re
from pathlib import Path

import pytest
from PIL import Image

from backends.errors import StopRun, UserError
from programs.mccot import MCCoT
from programs.variants import stage_prompts
from tests.commands import QUIET, call, make_questions, metrics, run, write_rows
from tests.fakes import Failure
from tests.stores import Logged, copy_empty_store

BETTER = "Be brief."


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
    return [*served, *reflection, *make_questions(12, 4), "method=blind", "out=compiled", "optimizer.budget=48", *QUIET]


def compiled():
    return json.loads(Path("compiled/prompts.json").read_text())


@pytest.mark.parametrize("optimizer", ["gepa", "mipro", "bootstrap"])
def test_an_improvable_prompt_is_improved_saved_and_loaded(served, compiling, optimizer, capsys):
    assert call("optimize.run", *compiling, f"optimizer={optimizer}")
    assert compiled()["metrics"]["f1_before"] < compiled()["metrics"]["f1_after"] == 100
    assert "blind: changed" in capsys.readouterr().out
    run(*served, *make_questions(20, 5), "method=blind", "prompts=file", "prompts.path=compiled/prompts.json")
    assert metrics() | {"f1": 100, "overlap_images": 4, "overlap_questions": 16} == metrics()


@pytest.mark.parametrize("optimizer", ["gepa", "mipro", "bootstrap"])
def test_no_image_reaches_reflection_or_the_file(provider, compiling, optimizer):
    provider.reply = lambda request: (
        BETTER if request.model == "reflector" else improvable(request) if "Findings" in request.prompt else None
    )
    extra = ["optimizer.stages=[synthesize,caption,observe]"] if optimizer == "gepa" else []
    assert call("optimize.run", *compiling, f"optimizer={optimizer}", "method=mccot", *extra)
    reflected = [json.dumps(request.body) for request in provider.requests if request.model == "reflector"]
    assert bool(reflected) == (optimizer != "bootstrap") and compiled()["improved"]
    assert not any(re.search("base64|image_url|127.0.0.1", text) for text in (*reflected, json.dumps(compiled())))


@pytest.mark.parametrize("optimizer", ["gepa", "mipro", "bootstrap"])
def test_only_the_named_stages_change(provider, compiling, optimizer):
    provider.reply = lambda request: (
        BETTER if request.model == "reflector" else improvable(request) if "Findings" in request.prompt else None
    )
    caption = {"instructions": "Describe it.", "demos": [{"question": "What is 7?", "caption": "A scan."}]}
    start = {"format_version": 1, "optimizer": "gepa", "stages": {"caption": caption}, "tuned_on": {"images": []}}
    Path("start.json").write_text(json.dumps(start))
    words = [f"optimizer={optimizer}", "method=mccot", "prompts=file", "prompts.path=start.json"]
    assert call("optimize.run", *compiling, *words, "optimizer.stages=[synthesize]")
    stages, paper = compiled()["stages"], stage_prompts(MCCoT())
    assert stages.pop("caption") == caption
    assert [name for name, prompt in stages.items() if prompt != paper[name]] == ["synthesize"]


def test_reflection_is_shown_only_the_stages_own_fields(provider, compiling):
    assert call("optimize.run", *compiling, "optimizer=gepa")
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
    assert call("optimize.run", *compiling, "tracking.enabled=true")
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
    Path("compiled/compilation.json").unlink()  # Release 0fb4577 wrote none.
    assert call("optimize.run", *words) and compiled()["metrics"]["cost"] == first["metrics"]["cost"] > 0
    assert [entry.data.metrics["cost"] for entry in Logged().runs] == [first["metrics"]["cost"]]
    assert call("optimize.run", *words, "optimizer.demos=1") and compiled()["stages"] != first["stages"]
    assert [entry.data.tags["mccot.current"] for entry in Logged().runs] == ["false", "true"]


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
        (["dataset=vqa_rad"], "no validation split"),
    ],
)
def test_test_questions_are_refused(served, words, message):
    with pytest.raises(UserError, match=message):
        call("optimize.run", *served, *QUIET, "dataset.path=.", *words)


def test_overlap_is_found_by_content(served, compiling, caplog):
    call("optimize.run", *compiling)
    Image.open("0.png").save("renamed.bmp")
    write_rows("other.csv", [{"image": "renamed.bmp", "question": "Is 1 new?"}])
    run(*served, "dataset=file", "dataset.path=other.csv", "method=blind", "prompts=file", "prompts.path=compiled")
    assert metrics()["overlap_images"] == 1 and "tuned on 1 of" in caplog.text


def test_a_prompt_file_cannot_run_code(served):
    Path("bad.yaml").write_text("direct: !!python/object/apply:os.mkdir [ran]")
    with pytest.raises(UserError, match="cannot be read"):
        run(*served, "prompts=file", "prompts.path=bad.yaml")
    assert not Path("ran").exists()
