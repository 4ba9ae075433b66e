"""Scores, judges and eval.score."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backends.budget import Budget
from backends.errors import StopRun, UserError
from eval.grading.closed import settle_closed
from eval.grading.judges import Case, open_judge
from eval.grading.overlap import paper_recall, word_scores
from eval.score import ScoreConfig
from eval.settings import compose
from tests.commands import QUIET, call, lines, make_questions, metrics, run, write_rows
from tests.fakes import Failure


@given(st.text(max_size=40), st.text(max_size=40))
def test_scores_are_bounded_and_repeating_gains_nothing(reference, answer):
    once, twice = word_scores(reference, answer), word_scores(reference, f"{answer} . {answer}")
    assert all(0 <= value <= 100 for value in once.values())
    assert twice["recall"] <= once["recall"] and twice["f1"] <= once["f1"]
    assert not any(word_scores(reference, "").values())
    assert paper_recall(reference, "") <= paper_recall(reference, answer) <= paper_recall(reference, reference) == 100


def test_known_scores():
    assert paper_recall("CT", "MRI") == pytest.approx(200 / 3)
    assert word_scores("2 Lungs", "The two lungs.") == {"recall": 100, "f1": 100, "exact": 100}
    assert word_scores("left lung", "lung") == {"recall": 50, "f1": pytest.approx(200 / 3), "exact": 0}


@pytest.mark.parametrize(
    ("reference", "answer", "right"),
    [
        ("No", "normal", False),
        ("no", "No, it is not.", True),
        ("Yes", "yes and no", False),
        ("No", "yes and no", False),
        ("Yes", "Yes, there is no fluid.", True),
        ("Left", "The left one", True),
        ("Left", "Left and right", False),
        ("Yes", "", False),
    ],
)
def test_closed_questions(reference, answer, right):
    assert bool(settle_closed("Is it left or right?", reference, answer)) == right


def test_predictions_become_a_scored_run_with_open_closed_and_overall():
    rows = [
        ("Is it?", "yes", "Yes."),
        ("Is it?", "no", "normal"),
        ("Where?", "left lung", "lung"),
        ("What?", "cyst", ""),
    ]
    Path("theirs.jsonl").write_text(
        "\n".join(json.dumps({"question": q, "answer": a, "pred": p, "image": "gone.jpg"}) for q, a, p in rows)
    )
    assert call("eval.score", "theirs.jsonl", "out=run", *QUIET)
    assert metrics() | {"n": 4, "closed_accuracy": 50, "open_recall": 25, "overall": 37.5, "calls": None} == metrics()


def test_an_unreadable_verdict_stays_unjudged_and_alone_is_asked_again(provider):
    verdicts = ["4", "**Result:** 4", "Result:[1]", "90", "Looks fine", "3"]
    provider.reply = lambda request: verdicts[int(request.question[-2])] if request.model == "judge" else None
    assert not run(*provider.plays("model", "judge"), *make_questions(), "method=direct", "cache=false")
    assert [score["grade"] for score in lines("run/scores.jsonl")] == [4, 4, 1, None, None, 3]
    assert (metrics()["n_unjudged"], metrics()["accuracy"]) == (2, None)
    assert (metrics()["accuracy_min"], metrics()["accuracy_max"]) == pytest.approx((400 / 9, 700 / 9))
    assert not any(request.images for request in provider.requests if request.model == "judge")
    provider.requests.clear()
    provider.reply = lambda request: "2"
    assert call("eval.score", "run", "tracking.enabled=false")
    assert len(provider.requests) == 2 and metrics()["n_unjudged"] == 0


@pytest.mark.parametrize("reads", [False, True])
def test_the_judge_reads_the_rationale_only_if_asked(provider, reads):
    provider.reply = lambda request: "4" if request.model == "judge" else None
    run(*provider.plays("model", "judge"), *make_questions(1), "method=mmcot", f"judge.reads_rationale={reads}")
    assert ("Rationale:" in provider.requests[-1].prompt) == reads


def test_judging_that_stops_keeps_its_grades(provider):
    write_rows("p.csv", [{"question": f"Q{n}?", "answer": "a", "pred": "b"} for n in range(10)])
    provider.reply = lambda request: "1" if len(provider.requests) <= 4 else Failure(401)
    words = ["p.csv", "out=run", *provider.plays("judge"), "tracking.enabled=false", "cache=false", "concurrency=1"]
    with pytest.raises(StopRun, match="key"):
        call("eval.score", *words)
    provider.requests.clear()
    provider.reply = lambda request: "1"
    assert call("eval.score", *words) and len(provider.requests) == 6


def test_predictions_do_not_overwrite_a_run(served):
    run(*served, *make_questions(1))
    write_rows("p.csv", [{"question": "Q?", "answer": "a", "pred": "b"}])
    with pytest.raises(UserError, match="another folder"):
        call("eval.score", "p.csv", "out=run", *QUIET)


@pytest.mark.slow
def test_the_nli_judge_agrees_with_the_shipped_pairs(capsys):
    assert call("eval.calibrate")
    _, answers, agreed, *_ = next(
        line.split() for line in capsys.readouterr().out.splitlines() if line.split()[:1] == ["all"]
    )
    assert int(answers) == 200 and int(agreed) >= 194


@pytest.mark.slow
def test_entailment_decides_paraphrases_and_closed_questions_that_words_cannot():
    cases = {
        Case("What device is seen?", "pacemaker", "An implanted cardiac pacing device"): 4,
        Case("What device is seen?", "pacemaker", "A medical device is seen in the chest."): 1,
        Case("Is there a fracture?", "no", "The bones are intact."): 4,
        Case("Is there a fracture?", "no", "The fracture is not displaced."): 1,
    }
    verdicts = list(open_judge(compose(ScoreConfig, []), Budget()).grade(list(cases)))
    assert {verdict.case: verdict.grade for verdict in verdicts} == cases
    assert all("entails" in verdict.reply for verdict in verdicts)


def test_a_local_model_says_yes_or_no_only_where_words_leave_it_open(tiny_models):
    budget = Budget()
    judge = open_judge(
        compose(ScoreConfig, ["judge=smollm3", "judge.name=HuggingFaceTB/SmolLM2-135M-Instruct"]), budget
    )
    plain, open_ = (Case("Which device?", "pacemaker", answer) for answer in ("A pacemaker.", "A pacing implant"))
    verdicts = {verdict.case: verdict for verdict in judge.grade([plain, open_])}
    assert verdicts[plain].grade == 4 and budget.calls == 1
    assert verdicts[open_].grade == {"Yes": 4, "No": 1}[verdicts[open_].reply.split()[-1]]
