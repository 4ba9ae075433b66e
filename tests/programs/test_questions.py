"""Options, several images and cut answers, through the methods."""

from functools import cache
from types import SimpleNamespace

import pytest
from PIL import Image

from backends.budget import Budget
from backends.errors import CallFailed
from backends.roles import Models
from eval.config import Config
from eval.settings import CONF, compose, method_config
from programs.build import load, recipe_of
from tests.commands import answers, call, make_questions, run
from tests.fakes import cut

FIRST, SECOND = Image.new("L", (300, 300), 10), Image.new("L", (300, 300), 200)
METHODS = sorted(
    file.stem for file in (CONF / "method").iterdir() if "cases" not in file.stem and "_no_" not in file.stem
)
DESCRIBING = {"caption", "ccot_graph", "visual_cot_locate"}
composed = cache(lambda: compose(Config, ["model=api", "llm=api", "cache=false"]))


def program_for(method, provider):
    changes = {f"{name}.name": f"hosted_vllm/{name}" for name in ("model", "llm")}
    changes |= {f"{name}.api_base": provider.address for name in ("model", "llm")}
    config = composed().changed(changes | {"method": method_config(method, composed()), "choices.method": method})
    program = recipe_of(config).build()
    program.models = Models.open(config, program.roles(), Budget())
    return program


def layout(request):
    """The last message's text, with each image as its grey level."""
    levels = iter(image.getpixel((0, 0)) for image in request.images)
    return "".join(part.get("text") or f"({next(levels)})" for part in request.body["messages"][-1]["content"])


@pytest.mark.parametrize("method", METHODS)
def test_options_history_and_images_reach_every_method(provider, method):
    question = "Is <image 1> older than <image 2>?"
    steps = program_for(method, provider)([FIRST, SECOND], question, "Smoker", options=["Older", "Newer"]).steps
    for step in steps:
        assert ("A. Older\nB. Newer" in step.prompt) == ("older than" in step.prompt and step.stage not in DESCRIBING)
        assert "<image" not in step.prompt
    last = [step for step in steps if step.stage != "chosen_option"][-1]
    assert "the letter of one option" in last.prompt and last.prompt.count("Patient history: Smoker") == 1
    for request in provider.requests:
        if request.model == "model" and "Give one box" not in request.prompt:
            text = layout(request)
            assert "Is (10) older than (200)?" in text if "older than" in text else text.startswith("(10)(200)")


@pytest.mark.parametrize(
    "reply, letter, answer",
    [
        ("Liver is a poor fit, and the spleen a good one.", "B", "(B) Spleen"),
        ("A and C do not fit, so B.", "Letter: B.", "(B) Spleen"),
        ("The organ that filters blood.", "(B)", "(B) Spleen"),
        ("Liver or spleen", "None", "Liver or spleen"),
        ("It is (B) Spleen.", None, "It is (B) Spleen."),
        ("I cannot tell from this image.", None, "I cannot tell from this image."),
    ],
)
def test_the_model_is_asked_for_its_letter_where_that_is_not_plain(provider, reply, letter, answer):
    provider.reply = lambda request: letter if f"Reply: {reply}" in request.prompt else reply
    prediction = program_for("direct", provider)(FIRST, "Which organ?", options=["Liver", "Spleen", "Kidney"])
    assert prediction.answer == answer and reply in prediction.answer + prediction.rationale
    assert [step.stage for step in prediction.steps] == ["direct", *["chosen_option"] * bool(letter)]


def test_a_choice_that_is_taken_back_is_asked_about_and_none_is_no_option(provider, served):
    program = load(*served, "method=direct")
    for reply, letter, answer in [("Answer: A\nCorrection: B", "B", "(B) MRI"), ("A or B", "None", "A or B")]:
        provider.reply = lambda request, said=(reply, letter): said["Which option does" in request.prompt]
        assert program(FIRST, f"Which kind, {letter}?", options=["CT", "MRI", "None"]).answer == answer


def test_images_are_joined_for_a_model_that_takes_one(provider, served):
    (step,) = load(*served, "method=direct", "model.max_images=1")([FIRST, SECOND], "Is <image 2> brighter?").steps
    (sheet,) = provider.requests[0].images
    assert [sheet.getpixel((x, 200))[0] for x in (150, 450)] == [10, 200]
    assert "2 were joined" in step.note and "Is [image 2] brighter?" in step.prompt


def test_ask_takes_several_images_and_options(provider, served, capsys):
    FIRST.save("a.png"), SECOND.save("b.png")
    provider.reply = lambda request: "B"
    assert call("programs.ask", "a.png", "b.png", "Which is a=b?", "options=CT|MRI, T1", "method=direct", *served)
    assert layout(provider.requests[0]).startswith("(10)(200)Question: Which is a=b?\nOptions:\nA. CT\nB. MRI, T1")
    assert "Answer: B" in capsys.readouterr().out


def test_a_final_answer_that_a_short_limit_cut_gets_room(provider, served):
    provider.reply = lambda request: cut("The organs are the") if request.body["max_tokens"] == 24 else "The liver."
    prediction = load(*served, "method=direct", "model.max_tokens.answer=24")(FIRST, "Which organs?")
    assert prediction.answer == "The liver." and len(provider.requests) == 2 and not prediction.steps[0].truncated


@pytest.mark.parametrize("method", ["direct", "mmcot", "self_consistency", "mccot"])
@pytest.mark.parametrize("half", ["It might be the liver, but on a closer", "It might be the liver. Let me check."])
def test_half_a_thought_is_never_the_answer(provider, method, half):
    def reply(request):
        if "Unfinished reply" in request.prompt:
            return conclusion
        return None if "Specialists:" in request.prompt else cut(half)

    provider.reply, conclusion = reply, "Spleen"
    assert program_for(method, provider)(FIRST, "Which organ?").answer == "Spleen"
    conclusion = cut(half)
    with pytest.raises(CallFailed, match="truncated"):
        program_for(method, provider)(FIRST, "Which organ?")


def test_a_reply_that_is_cut_after_its_answer_stands(provider):
    provider.reply = lambda request: cut("Answer: Liver\nExplanation: it lies in the")
    assert program_for("direct", provider)(FIRST, "Which organ?").answer == "Liver" and len(provider.requests) == 1


def test_an_answer_cut_after_a_long_rationale_is_asked_for_by_itself(provider):
    def reply(request):
        if "Commit to one answer" in request.prompt:
            return "The liver" if "only this part" in request.prompt else cut("Rationale: Long.\nAnswer: It is the")
        return None

    provider.reply = reply
    prediction = program_for("mccot", provider)(FIRST, "Which organ?")
    assert (prediction.rationale, prediction.answer) == ("Long.", "The liver")


@pytest.mark.parametrize("answers", ["Sub-answers:\n1. An organ\nAnswer: x", "Answer: x"])
def test_ddcot_looks_for_a_sub_question_without_a_sub_answer(provider, answers):
    parts = f"Sub-questions:\n1. What is a liver?\n2. What is shown?\n{answers}"
    provider.reply = lambda request: parts if "cannot see" in request.prompt else None
    program_for("ddcot", provider)(FIRST, "Which organ?")
    looked = {request.question for request in provider.requests if request.images}
    assert "What is shown?" in looked and ("What is a liver?" in looked) == ("An organ" not in answers)


def test_a_local_model_always_chooses_an_option(tiny_models):
    prediction = load(*tiny_models, "method=blind")(FIRST, "Which organ breathes?", options=["Femur", "Lung", "Skin"])
    assert prediction.answer in ("(A) Femur", "(B) Lung", "(C) Skin")


@pytest.mark.parametrize(
    ("reply", "local", "answer"),
    [
        ("[C-head, " + "Axial, " * 9 + "Ax", True, "[C-head, Axial"),
        ("[C-head, " + "Axial, " * 9 + "Ax", False, None),
        ("It could be the liver, but the size of it, at 10000 voxels, speaks for the", True, None),
    ],
)
def test_only_a_local_models_loop_counts_as_a_conclusion(provider, served, monkeypatch, reply, local, answer):
    engine = SimpleNamespace(fills_forms=local)
    monkeypatch.setattr("programs.follow_up.model_for", lambda role: SimpleNamespace(engine=engine))
    provider.reply = lambda request: cut(reply)
    assert run(*served, *make_questions(1), "method=direct") == bool(answer)
    assert answers()["q0"]["answer"] == (answer or "")
