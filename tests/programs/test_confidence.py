"""Each answer's confidence and probability of yes."""

import math
import re

import dspy
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from backends.calls import Token
from backends.prompting.token_probabilities import probability_of_yes, tokens_of
from eval.config import Config
from eval.settings import compose
from programs.benchmark.loopback import completion, filler
from programs.build import load, recipe_of
from tests.commands import answers, make_questions, run
from tests.programs.test_questions import METHODS, program_for

IMAGE = Image.new("L", (20, 20), 90)
CLOSED, OPEN = "Is there an effusion?", "Which organ is shown?"


def with_tokens(text, chances):
    """Each word is a token, and is certain unless `chances` gives it, first, with its rivals."""

    def entry(token, chance):
        return {"token": token, "logprob": math.log(chance), "bytes": None}

    content = []
    for token in re.findall(r"\s*(?:\w+|\S)", text):
        top = chances if token == next(iter(chances)) else {token: 1.0}
        content.append(entry(token, top[token]) | {"top_logprobs": [entry(*own) for own in top.items()]})
    return completion(text, "", logprobs={"content": content})


@pytest.mark.parametrize(
    "question, options, reply, chances, confidence, probability",
    [
        (CLOSED, None, "Yes.", {"Yes": 0.5, " yes": 0.1, "No": 0.2, "The": 0.2}, 0.75, 0.75),
        (CLOSED, None, "No, the lungs are clear.", {"No": 0.8, "Yes": 0.2}, 0.8, 0.2),
        (CLOSED, None, "No", {"No": 0.9}, 0.9, 0.1),
        (CLOSED, None, "<think>Yes?</think>Answer: No", {" No": 0.7, " Yes": 0.3}, 0.7, 0.3),
        (CLOSED, None, "There is no effusion", {" no": 0.6**4}, 0.6, 0.2),
        (CLOSED, ["Yes", "No"], "(B) No", {"B": 0.6, "A": 0.2, "I": 0.2}, 0.75, 0.25),
        (OPEN, ["Liver", "Spleen", "Lung"], "B. Spleen", {"B": 0.5, "A": 0.3, "C": 0.2}, 0.5, None),
        (OPEN, None, "Left lung", {"Left": 0.25}, 0.5, None),
        (OPEN, None, "No organ", {"No": 0.25}, 0.5, None),
        (CLOSED, None, "I cannot determine this from the image", {"I": 0.9}, 0, None),
    ],
)
def test_token_probabilities(provider, served, question, options, reply, chances, confidence, probability):
    provider.reply = lambda request: with_tokens(reply, chances)
    record = load(*served, "method=direct")(IMAGE, question, options=options).record
    assert record["confidence"] == pytest.approx(confidence) and record.get("probability") == pytest.approx(probability)
    assert record["confidence_from"] == "tokens" and len(provider.requests) == 1


@pytest.mark.parametrize("method", ["mccot", dspy.ChainOfThought("image, question -> answer")])
def test_only_the_final_answers_own_tokens_count(provider, served, method):
    def reply(request):
        if not request.body.get("logprobs"):
            return None
        labels = re.findall(r"^(Rationale|Reasoning): <", request.prompt, re.MULTILINE)
        text = "".join(f"{label}:\nYes it seems.\nAnswer:" for label in labels) + " Yes"
        return with_tokens(text, {" Yes": 0.7, " No": 0.3})

    provider.reply = reply
    program = load(*served, f"method={method}") if isinstance(method, str) else load(*served, method=method)
    assert program(IMAGE, CLOSED).probability == pytest.approx(0.7)
    assert sum(bool(request.body.get("logprobs")) for request in provider.requests) == 1


@pytest.mark.parametrize("method", METHODS)
def test_every_method_gives_both(provider, method):
    def reply(request):
        text = re.sub(r"(?m)^Answer: .*|\AFiller \w+\.\Z", "Answer: Yes", filler(request.prompt))
        return with_tokens(text, {" Yes": 0.8, " No": 0.2}) if request.body.get("logprobs") else text

    provider.reply = reply
    record = program_for(method, provider)(IMAGE, CLOSED).record
    source = {"debate": "samples", "self_consistency": "samples"}.get(method, "tokens")
    assert record["confidence_from"] == source and record["probability"] > 0.5 and "outputs" not in record
    assert source != "tokens" or record["probability"] == pytest.approx(0.8)
    assert source != "tokens" or method == "mccot_adaptive" or record["confidence"] == pytest.approx(0.8)


def test_a_run_stores_them_and_none_asks_for_none(provider, served):
    provider.reply = lambda request: with_tokens("Left lung", {"Left": 0.25})
    words = [*served, *make_questions(1), "method=direct"]
    for out in ("run", "cached"):
        assert run(*words, f"out={out}") and answers(out)["q0"]["confidence"] == pytest.approx(0.5)
    assert run(*words, "out=none", "confidence=none", "cache=false") and answers("none")["q0"]["confidence"] is None
    assert [bool(request.body.get("logprobs")) for request in provider.requests] == [True, False]


def test_without_token_probabilities_there_is_none(served):
    record = load(*served, "method=direct")(IMAGE, CLOSED).record
    assert record["confidence"] is None and "confidence_from" not in record


@pytest.mark.parametrize(
    "question, first, samples, confidence, probability",
    [
        (CLOSED, "No", ["No.", "There is no effusion.", "Yes", "I cannot tell.", "no, none"], 0.6, 0.25),
        (OPEN, "Kidneys", ["The organ shown is the kidney.", "Renal", "Liver", "", "kidney"], 0.6, None),
        (OPEN, "Liver", [""] * 5, 0, None),
    ],
)
def test_agreement_among_samples(provider, served, question, first, samples, confidence, probability):
    samples = iter(samples)
    provider.reply = lambda request: next(samples, "") if request.body["temperature"] else first
    prediction = load(*served, "method=direct", "confidence=samples")(IMAGE, question)
    assert (prediction.answer, prediction.confidence, prediction.probability) == (first, confidence, probability)
    assert prediction.confidence_from == "samples" and len(prediction.steps) == 6


def test_samples_are_counted_ahead_and_make_another_run():
    plain, sampled = (recipe_of(compose(Config, ["method=direct", f"confidence={own}"])) for own in ("auto", "samples"))
    assert sampled.build().stages()["direct"].times == (6, 6) and sampled.depends and not plain.depends
    own = recipe_of(compose(Config, ["confidence=samples"]), dspy.Predict("image, question -> answer"))
    assert own.build().stages()["answer"].times == (6, 30)


def test_a_methods_own_figure_is_marked_as_such(served):
    record = load(*served, method=lambda image, question: {"answer": "No", "confidence": 0.75})(IMAGE, CLOSED).record
    assert (record["probability"], record["confidence_from"]) == (0.25, "method")


@given(st.floats(0.01, 0.6), st.floats(0.01, 0.39))
def test_the_probability_of_yes_does_not_depend_on_which_was_said(yes, no):
    top = {"Yes": math.log(yes), "No": math.log(no)}
    for said in top:
        assert probability_of_yes(said, [Token(said, top[said], top)]) == pytest.approx(yes / (yes + no))


@pytest.mark.parametrize(
    "before, said, after",
    [
        ([], "No", ["\n\nExplanation:", " No", " effusion."]),
        (["<think>", "No", "</think>"], "No", ["\nNote:", " No", "."]),
        (["No", " fluid, so \\boxed{"], "No", ["}"]),
        ([], "ĠNo", []),
    ],
)
def test_the_answers_own_token_is_told_from_its_repetitions(before, said, after):
    own = Token(said, math.log(0.6), {"Yes": math.log(0.2)})
    tokens = [*(Token(text, 0, {}) for text in before), own, *(Token(text, 0, {}) for text in after)]
    assert probability_of_yes("No", tokens_of("No", tokens)) == pytest.approx(0.25)


def test_a_local_model_gives_both(tiny_models):
    program = load(*tiny_models, "method=direct")
    closed = program(IMAGE, "Is this picture grey? Answer yes or no.")
    chosen = program(IMAGE, "Which colour is it?", options=["Grey", "Red"])
    assert 0 < closed.probability < 1 and closed.confidence == max(closed.probability, 1 - closed.probability)
    assert 0.5 <= chosen.confidence < 1 and len(closed.steps) == len(chosen.steps) == 1
