"""The command ask, and the survey that comes before any method."""

import json
from pathlib import Path

import dspy
import numpy as np
import pytest
from PIL import Image

from backends.errors import UserError
from programs.build import load
from tests.commands import call, make_questions, metrics, run
from tests.programs.test_confidence import CLOSED, IMAGE, with_tokens
from tests.scans import body, ct


def ask(served, *words, image="scan.png"):
    IMAGE.save("scan.png")
    return call("programs.ask", image, CLOSED, *served, "method=direct", *words)


def sees_the_lesion(request):
    return "Yes" if any(np.asarray(image).max() > 200 for image in request.images) else "No"


def test_an_answer_below_the_threshold_is_withheld(provider, served, capsys):
    provider.reply = lambda request: with_tokens("Yes, plainly", {"Yes": 0.7, "No": 0.3})
    assert ask(served, "threshold=0.6")
    assert "Answer: Yes, plainly (confidence 0.70, probability of yes 0.70)" in capsys.readouterr().out
    assert ask(served, "threshold=0.8", "out=answer.json")
    printed, stored = capsys.readouterr().out, json.loads(Path("answer.json").read_text())
    assert "Answer: unsure (confidence 0.70" in printed and "plainly" not in printed
    assert (stored["answer"], stored["guess"]) == ("unsure", "Yes, plainly")


def test_an_answer_without_a_confidence_is_unsure(served, capsys):
    assert ask(served, "threshold=0.5") and "Answer: unsure" in capsys.readouterr().out


@pytest.mark.parametrize("words", [["threshold=80"], ["threshold=nowhere"], ["threshold=0.5", "confidence=none"]])
def test_a_threshold_that_cannot_work_is_refused_before_any_call(provider, served, words):
    with pytest.raises(UserError):
        ask(served, *words)
    assert not provider.requests


def test_ask_surveys_a_volume_and_says_what_was_shown(provider, served, capsys):
    ct(body(50, lesion=23))
    provider.reply = sees_the_lesion
    assert ask(served, image="ct.dcm")
    printed = capsys.readouterr().out
    assert "Answer: Yes" in printed and "21-25" in printed and "of 10 pictures" in printed and "survey [" not in printed


def test_ask_outlines_a_mask(provider, served):
    Image.fromarray(np.pad(np.full((8, 8), 255, np.uint8), 6)).save("mask.png")
    assert ask(served, "mask=mask.png")
    assert len(provider.requests[0].images[0].getcolors()) > 1


def test_a_users_method_gets_the_survey_and_a_variant_rewords_it(provider, served):
    ct(body(50, lesion=23))
    Path("mine.yaml").write_text("survey: Is anything bright here?")
    provider.reply, look = sees_the_lesion, dspy.Predict("image, question -> answer")
    words = [*served, "prompts=file", "prompts.path=mine.yaml", "confidence=samples", "confidence_samples=1"]
    prediction = load(*words, method=lambda image, question: look(image=image, question=question))("ct.dcm", CLOSED)
    assert prediction.answer == "Yes" and [21, 25] in prediction.record["scan"]["slabs"]
    assert [step.stage for step in prediction.steps] == ["survey"] * 10 + ["look"] * 2
    assert "anything bright" in prediction.steps[0].prompt


@pytest.mark.slow
def test_a_run_sets_the_threshold_and_counts_abstentions(provider, served, capsys):
    def reply(request):
        number = int(request.question[-2]) if "number" in request.question else 1
        return with_tokens(
            "Liver" if number else "I cannot determine this from the image", {"Liver": 0.5 + number / 10}
        )

    provider.reply = reply
    assert run(*served, *make_questions(4), "method=direct") and metrics()["n_abstained"] == 1
    assert ask(served, "threshold=run", "out=answer.html") and Path("answer.html").exists()
    assert "unsure (confidence 0.60, below the threshold of 0.70)" in capsys.readouterr().out
