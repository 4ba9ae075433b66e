"""What each stage of each method is given, and what it is not."""

import copy
import re
from pathlib import Path

import dspy
import pytest
from PIL import Image

from backends.calls import Reply
from backends.errors import UserError
from eval.config import Config
from eval.settings import compose
from programs.baselines.visual_cot import crop_region
from programs.benchmark.loopback import completion
from programs.build import load

QUESTION = "Which organ holds the lesion?"
MC_COT = "caption I Q; assign Q caption; guide Q assign; observe I assign guide; synthesize Q caption observe"
# For each stage: I if it sees the image, Q if it is given the question, and the stages whose output it is given.
EXPECTED = {
    "direct": "direct I Q",
    "blind": "blind Q",
    "plan_solve": "plan I Q; extract I Q plan",
    "cantor_med": "decide I Q; execute I decide; synthesize I Q decide execute",
    "ccot": "graph I Q; answer I Q graph",
    "visual_cot": "locate I Q; answer I Q locate",
    "mmcot": "rationale I Q; answer I Q rationale",
    "ddcot": "decompose Q; look I decompose; integrate Q decompose look",
    "qd_caption": "describe I; answer Q describe",
    "idealgpt": "caption I; ask Q caption; look I ask; reason Q caption ask look",
    "qvix": "questions Q; answer I Q questions",
    "fccot": "draft I Q; check_facts I Q draft; check_reasoning Q draft; revise I Q draft check_facts check_reasoning",
    "iicot": "guide Q; analyse I Q guide; answer I Q analyse",
    "mccot": MC_COT,
    "mccot_no_caption": "assign Q; guide Q assign; observe I assign guide; synthesize Q observe",
    "mccot_no_guide": "caption I Q; assign Q caption; observe I assign; synthesize Q caption observe",
    "mccot_mllm_summary": MC_COT.replace("synthesize", "synthesize I"),
    **{f"mccot_no_{name}": MC_COT for name in ("radiology", "anatomy", "pathology")},
}


def ask(served, *words, context=""):
    return load(*served, "cache=false", *words)(Image.new("L", (600, 400), 90), QUESTION, context)


def numbered(provider):
    """Replies that each carry a mark of their own."""

    def reply(request):
        mark = f"mark{next(number for number, other in enumerate(provider.requests) if other is request)}x"
        special = {"Confident": "Yes", "Sub-answers": "Uncertain"}
        labels = re.findall(r"^([\w -]+): <", request.prompt, re.MULTILINE)
        return "\n".join(f"{label}: {special.get(label, mark)}" for label in labels) or mark

    return reply


@pytest.mark.parametrize("method", EXPECTED)
def test_what_each_stage_is_given(provider, served, method):
    provider.reply = numbered(provider)
    steps = ask(served, f"method={method}").steps
    author = {re.search(r"mark\d+x", step.reply)[0]: step.stage.removeprefix(f"{method}_") for step in steps}
    given = {}
    for step in steps:
        seen = {author[mark] for mark in re.findall(r"mark\d+x", step.prompt)}
        seen |= {"I"} if "[image]" in step.prompt else set()
        seen |= {"Q"} if QUESTION in step.prompt else set()
        assert given.setdefault(step.stage.removeprefix(f"{method}_"), seen) == seen
        assert (step.role == "mllm") == ("I" in seen)
    assert given == {stage.split()[0]: set(stage.split()[1:]) for stage in EXPECTED[method].split(";")}
    assert all(bool(request.images) == (request.model == "model") for request in provider.requests)


@pytest.mark.parametrize("name", ["radiology", "anatomy", "pathology"])
def test_an_ablated_specialist_is_not_offered(served, name):
    steps = ask(served, f"method=mccot_no_{name}").steps
    assert len(steps) == 7 and not any(name in step.prompt.lower() for step in steps)


def test_with_no_specialist_the_caption_decides_and_the_record_says_so(provider, served):
    provider.reply = lambda request: (
        "Rationale: Easy.\nRadiology: none\nAnatomy: Not needed.\nPathology: N/A"
        if "Specialists:" in request.prompt
        else None
    )
    steps = ask(served).steps
    assert [step.stage for step in steps] == ["caption", "assign", "synthesize"] and "No specialist" in steps[1].note


def test_history_reaches_assign_and_synthesize_only(served):
    assert {step.stage for step in ask(served, context="Smoker, 61").steps if "Smoker" in step.prompt} == {
        "assign",
        "synthesize",
    }


def test_a_new_specialist_is_one_file(served):
    Path("mine").mkdir()
    Path("mine/dermatology.yaml").write_text("abilities: Tells what a skin lesion is.")
    steps = ask(served, "add_specialists=mine").steps
    assert "what a skin lesion is" in steps[1].prompt and [step.specialist for step in steps].count("dermatology") == 2


def test_llm_same_uses_the_vision_model_without_an_image(provider):
    ask(provider.plays("model"), "llm=same", "method=qvix")
    assert [(request.model, len(request.images)) for request in provider.requests] == [("model", 0), ("model", 1)]


@pytest.mark.parametrize(
    ("size", "box", "region"),
    [
        ((512, 512), "[0.4, 0.4, 0.5, 0.5]", (118, 118, 342, 342)),
        ((800, 600), "[0, 0.125, 0.1, 0.25]", (0, 0, 224, 224)),
        ((1000, 600), "Box: [0.5, 0.3, 0.9, 0.5]", (500, 0, 900, 400)),
        ((512, 512), "[0.5, 0.5, 0.1, 0.1]", None),
        ((512, 512), "the liver", None),
    ],
)
def test_crop_regions(size, box, region):
    assert crop_region(box, *size) == region


def test_visual_cot_sends_the_crop(provider, served):
    provider.reply = lambda request: "[0.4, 0.4, 0.5, 0.5]"
    ask(served, "method=visual_cot")
    assert [image.size for image in provider.requests[1].images] == [(600, 400), (224, 224)]


def test_idealgpt_loops_until_it_must_guess(served):
    stages = [step.stage.removeprefix("idealgpt_") for step in ask(served, "method=idealgpt").steps]
    assert stages == ["caption", *["ask", "look", "reason"] * 3, "ask", "look", "conclude"]


def test_qd_caption_keeps_five_keywords(served):
    question = "Does the enlarged left ventricle compress the lower lobe, the bronchus or the oesophagus today?"
    keywords = load(*served, "method=qd_caption").keywords(question)
    assert len(keywords) == 5 and "ventricle" in keywords and "today" not in keywords


@pytest.mark.parametrize(("logprob", "consults"), [(-0.01, False), (-3.0, True)])
def test_adaptive_consults_only_when_unsure(provider, served, logprob, consults):
    logprobs = {"content": [{"token": "Liver", "logprob": logprob, "bytes": None, "top_logprobs": []}]}
    provider.reply = lambda request: (
        completion("Liver", "", logprobs=logprobs) if request.images and request.body.get("logprobs") else None
    )
    prediction = ask(served, "method=mccot_adaptive")
    assert (len(prediction.steps) > 1) == consults == (prediction.confidence < 0.5)
    assert "First answer: Liver" in prediction.steps[-1].prompt if consults else prediction.answer == "Liver"


@pytest.mark.parametrize(("sampled", "consults"), [("The liver", False), ("Spleen", True)])
def test_adaptive_falls_back_on_agreement(provider, served, sampled, consults):
    provider.reply = lambda request: (
        sampled if request.body["temperature"] else "Liver" if request.images and request.body.get("logprobs") else None
    )
    assert (ask(served, "method=mccot_adaptive").steps[-1].stage == "synthesize") == consults


def test_programs_copy_save_and_load_without_their_models(provider, served):
    program = load(*served, "prompts=concise")
    assert isinstance(program, dspy.Module)
    program.save("program.json")
    assert "127.0.0.1" not in Path("program.json").read_text()
    other = copy.deepcopy(load(*served))
    other.load("program.json")
    assert "short phrase" in other(Image.new("L", (9, 9)), QUESTION).steps[-1].prompt


def test_a_variant_may_change_one_stage(served):
    Path("mine.yaml").write_text("guide: Mind ${this} and {that}.")
    steps = ask(served, "prompts=file", "prompts.path=mine.yaml").steps
    assert {step.stage for step in steps if "Mind ${this} and {that}." in step.prompt} == {"guide"}


def test_a_misspelt_stage_is_an_error(served):
    Path("mine.yaml").write_text("synthesise: Be brief.")
    with pytest.raises(UserError, match="Did you mean synthesize"):
        load(*served, "prompts=file", "prompts.path=mine.yaml")


def test_a_small_models_text_ends_with_a_sentence_unless_it_is_given_room(tiny_models, monkeypatch):
    def reply(engine, call, usable):
        calls.append(call)
        return Reply("Text.", values={slot.name: "Text." for slot in call.form} or None)

    calls = []
    monkeypatch.setattr("backends.local.engine.LocalEngine.reply", reply)
    ask(tiny_models, "specialists=[anatomy]", "llm.max_tokens.guide=200")
    assert [(call.stop_after, call.max_tokens) for call in calls] == [(16, 64), (16, 64), (0, 200), (16, 64), (16, 64)]


def test_a_run_from_before_that_stop_keeps_its_limits():
    stored = compose(Config, ["llm.max_tokens.guide=36"]).resolved
    del stored["llm"]["stop_after"]
    resumed = compose(Config, [], stored=stored).llm
    assert resumed.stop_after is None and resumed.max_tokens["guide"] == 36 and not resumed.additions()
