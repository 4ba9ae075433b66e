"""Where a run's right answers get lost."""

import random

import pytest
from PIL import Image

from backends.errors import UserError
from eval.losses import count_losses
from tests.commands import call, make_questions, run, write_rows


def result(reference, answer, *steps, question="Which organ?"):
    steps = [{"stage": stage, "reply": reply} for stage, reply in steps]
    return {
        "id": "",
        "image": "",
        "path": "",
        "question": question,
        "reference": reference,
        "answer": answer,
        "steps": steps,
    }


def test_a_stage_counts_once_a_question_and_needs_every_word():
    counts = count_losses(
        [
            result("Left lung", "The heart", ("observe", "the LEFT lung."), ("observe", "Heart"), ("guide", "lung")),
            result("Liver", "A liver", ("observe", "Liver"), ("observe", "Liver")),
            result("Liver", None, ("observe", "delivery")),
        ]
    )
    assert {stage: (own["ran"], own["named"], own["kept"]) for stage, own in counts.items()} == {
        "observe": (3, 2, 1),
        "guide": (1, 0, 0),
        "any stage": (3, 2, 1),
        "final answer": (3, 1, 1),
    }


@pytest.mark.parametrize("reference", [None, "", "No", "CT"])
def test_references_that_any_reply_may_echo_are_left_out(reference):
    assert not count_losses([result(reference, "No, CT", ("direct", "No, CT"), question="CT or MRI?")])


def test_no_stage_keeps_more_than_it_names_or_names_more_than_all_together():
    draw = random.Random(0)

    def text():
        return " ".join(draw.sample(["left", "lung", "liver", "CT"], draw.randint(1, 3)))

    counts = count_losses(result(text(), text(), *[(draw.choice("ab"), text()) for _ in range(3)]) for _ in range(300))
    for own in (counts["a"], counts["b"]):
        assert 0 < own["kept"] < own["named"] < counts["any stage"]["named"] < counts["any stage"]["ran"] == 300


def test_the_command_shows_the_stage_that_knew(provider, served, capsys):
    provider.reply = lambda request: "truth0 truth1" if "Describe in detail" in request.prompt else None
    run(*served, *make_questions(4, 2))
    capsys.readouterr()
    assert call("eval.losses", "run")
    assert ["caption", "4", "2", "0", "2"] in [line.split() for line in capsys.readouterr().out.splitlines()]


def test_a_run_without_references_is_refused(served):
    Image.new("L", (9, 9)).save("scan.png")
    write_rows("q.csv", [{"image": "scan.png", "question": "What is it?"}])
    run(*served, "dataset=file", "dataset.path=q.csv", "method=blind")
    with pytest.raises(UserError, match="no open question"):
        call("eval.losses", "run")
