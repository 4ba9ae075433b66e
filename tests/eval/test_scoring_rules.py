"""Scores of whole runs: found answers, choices, alternatives, cost, and folders that were scored by older rules."""

import json
from importlib import import_module
from pathlib import Path

import pytest

from backends.budget import Budget
from backends.errors import UserError
from eval.files import write_lines
from eval.grading import judges, overlap
from eval.losses import count_losses
from eval.questions import Question
from eval.runs.runner import blank_result
from eval.runs.scoring import SCORING_RULES, score_run
from eval.runs.store import RunFolder
from eval.score import ScoreConfig
from eval.settings import compose
from tests.commands import QUIET, answers, call, lines, make_questions, metrics, run, write_rows
from tests.fakes import cut
from tests.studies import settings

OPTIONS = {"A": "Pneumonia", "B": "Vitamin D deficiency", "C": "Normal", "D": "Fracture"}


def step(reply, **changes):
    counts = {"input_tokens": 1, "output_tokens": 1, "cached": False, "truncated": False, "shortened": False}
    return {"stage": "direct", "role": "mllm", "reply": reply, "outcome": "ok", "cost": 1.0, **counts, **changes}


def folder_of(*rows):
    """Each row has a question's fields, and what differs from a blank result."""
    folder = RunFolder("run")
    folder.path.mkdir()
    ids = [str(number) for number in range(len(rows))]
    folder.begin({}, settings=settings(), imported=False, question_ids=ids)
    blanks = (blank_result(Question(id_, "a.png", "a.png", f"What is {id_}?", "CT")) for id_ in ids)
    write_lines(folder.answers.file, ({**blank, **row} for blank, row in zip(blanks, rows, strict=True)))
    return folder


def column(name):
    return [score.get(name) for score in lines("run/scores.jsonl")]


def judge_on(provider, *overrides):
    priced = ("judge.input_price=1", "judge.output_price=1", "cache=false")
    return judges.open_judge(compose(ScoreConfig, [*provider.plays("judge"), *priced, *overrides]), Budget())


def test_an_imported_reply_is_stored_whole_and_only_its_answer_is_scored():
    replies = ["Rationale: below the chest.\nAnswer: Abdomen", "<unused94>Head?<unused95>Chest", "<think>Chest"]
    write_rows("p.csv", [{"question": "Where?", "truth": "Chest", "pred": reply} for reply in replies])
    assert call("eval.score", "p.csv", "out=run", "dataset.columns.answer=truth", *QUIET)
    assert [result["answer"] for result in answers().values()] == replies
    assert (column("scored_answer"), column("recall")) == (["Abdomen", "Chest", ""], [0, 100, 0])
    assert column("paper_recall")[0] == column("paper_recall_floor")[0]
    assert (metrics()["n_unparsed"], metrics()["n_truncated"]) == (1, 1)


def test_stored_answers_that_came_from_thinking_are_read_again():
    folder = folder_of(
        {"answer": "CT", "steps": [step("<unused94>thought\nAnswer: CT", truncated=True)]},
        {"answer": "MRI?<unused95>CT", "steps": [step("<unused94>MRI?<unused95>CT")]},
        {"answer": "CT", "steps": [step("Maybe MRI.</think>CT", role="llm")]},
        {"answer": "Maybe CT, or", "steps": [step("Maybe CT, or", role="llm", truncated=True)]},
        {"answer": "CT of the", "steps": [step("CT of the", truncated=True)]},
    )
    assert score_run(folder, None)["n_unparsed"] == 2
    assert column("scored_answer") == ["", "CT", "CT", "", "CT of the"]
    assert folder.manifest["scoring_rules"] == metrics()["scoring_rules"] == SCORING_RULES


def test_a_stored_verdict_is_read_again_and_not_asked_for_again(provider):
    folder, judge = folder_of({"answer": "MRI"}), judge_on(provider)
    key = judge.key(judges.Case("What is 0?", "CT", "MRI", ""))
    folder.grades.append({"key": key, "grade": 4, "reply": 'Result: 1\nIt said "Fine. Result: 4"', "cost": 0.5})
    assert score_run(folder, judge)["judge_cost"] == 0.5
    assert column("grade") == [1] and not provider.requests


@pytest.mark.slow
def test_the_keyless_judges_older_grades_are_not_reused():
    judge = judges.open_judge(compose(ScoreConfig, []), Budget())
    folder, identity = folder_of({"answer": "Computed tomography"}), judge.identity
    judge.identity = {**identity, "rules": 1}
    old = judge.key(judges.Case("What is 0?", "CT", "Computed tomography", ""))
    folder.grades.append({"key": old, "grade": 1, "reply": "", "cost": 0.0})
    judge.identity = identity
    assert score_run(folder, judge)["accuracy"] == 100


def test_cost_belongs_to_the_questions_and_the_judge_that_are_reported(provider):
    provider.reply = lambda request: "4"
    folder = folder_of(*[{"answer": "CT", "steps": [step("CT")]}] * 4)
    folder.update(seconds=8)
    whole = score_run(folder, judge_on(provider))
    assert score_run(folder, judge_on(provider, "judge.name=hosted_vllm/other")) == whole
    folder.update(question_ids=["0"])
    part = score_run(folder, judge_on(provider))
    assert (whole["cost"], part["cost"], whole["seconds"], part["seconds"]) == (4, 1, 8, None)
    assert 0 < part["judge_cost"] == pytest.approx(whole["judge_cost"] / 4)
    assert score_run(folder, None)["judge_cost"] == 0


def test_without_the_papers_tokenizer_the_other_scores_are_written(monkeypatch, caplog):
    def offline():
        raise UserError("It could not be downloaded.")

    monkeypatch.setattr(overlap, "paper_tokenizer", offline)
    found = score_run(folder_of({"answer": "CT"}), None)
    assert (found["f1"], found["paper_recall"]) == (100, None) and "paper_recall is left out" in caplog.text


def test_a_closed_answer_that_words_cannot_settle_goes_to_the_judge_or_is_unparsed(provider):
    closed = {"question": "Is there a fracture?", "reference": "no", "closed": True}
    folder = folder_of(*({**closed, "answer": answer} for answer in ("No.", "Yes.", "The bones are intact.")))
    assert score_run(folder, None)["n_unparsed"] == 1 and column("closed_accuracy") == [100, 0, 0]
    provider.reply = lambda request: "4"
    assert score_run(folder, judge_on(provider))["n_unparsed"] == 0 and column("closed_accuracy") == [100, 0, 100]


def test_choices_are_scored_beside_chance_and_without_a_judge(provider):
    replies = ["(B) Vitamin D deficiency", "b", "The answer is D", "A mass is seen"]
    asked = {"options": OPTIONS, "reference": OPTIONS["B"], "closed": True}
    folder = folder_of(*({**asked, "answer": reply} for reply in replies), {**asked, "error": "down"})
    found = score_run(folder, judge_on(provider))
    assert column("choice") == ["B", "B", "D", None, None] and column("exact") == [100, 100, 0, 0, 0]
    assert found | {"choice_accuracy": 40, "choice_chance": 25, "n_unparsed": 1, "n_unjudged": 0} == found
    assert "closed_accuracy" not in found and not provider.requests and folder.manifest["judge"] is None


def test_the_best_alternative_counts_in_every_score(provider):
    provider.reply = lambda request: "4" if "Reference: pulmo" in request.prompt else "1"
    asked = {"reference": "lung", "alternatives": ["chest", "pulmo"], "closed": True}
    found = score_run(folder_of({**asked, "answer": "pulmo"}), judge_on(provider))
    assert {found[name] for name in ("accuracy", "f1", "exact", "paper_recall", "closed_accuracy")} == {100}
    assert len(provider.requests) == 1
    result = {
        "id": "",
        "image": "",
        "path": "",
        "question": "What?",
        **asked,
        "answer": "no",
        "steps": [step("The pulmo")],
    }
    assert count_losses([result])["direct"]["named"] == 1


def test_an_answer_with_an_unjudged_alternative_is_unjudged(provider):
    provider.reply = lambda request: "1" if "Reference: CT" in request.prompt else "Hm."
    found = score_run(folder_of({"alternatives": ["MRI"], "answer": "PET"}), judge_on(provider))
    assert (found["n_unjudged"], found["accuracy"]) == (1, None)


def test_solved_cases_that_were_left_out_are_counted_once():
    folder = folder_of({"cases_left_out": ["a", "b"]}, {"cases_left_out": ["b"]})
    assert score_run(folder, None)["n_cases_left_out"] == 2


def test_a_judge_is_measured_on_labelled_answers(provider, capsys):
    provider.reply = lambda request: "4" if "Answer: CT" in request.prompt else "1"
    labelled = [("Rationale: no MRI.\nAnswer: CT", True), ("MRI", False), ("A scan", True)]
    rows = [{"question": "What?", "answer": "CT", "pred": pred, "Right": right} for pred, right in labelled]
    Path("my labels (1).jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert call("eval.calibrate", "labels=my labels (1).jsonl", *provider.plays("judge"))
    assert "all 3 2 66.7% 20.8% to 93.9% 0 1 0" in " ".join(capsys.readouterr().out.split())


def test_imported_choices_open_no_judge(monkeypatch):
    import_module("eval.runs.experiment")  # It keeps the real function.
    monkeypatch.setattr(judges, "open_judge", None)
    rows = [{"question": "What?", **OPTIONS, "answer": "B", "pred": pred} for pred in ("The answer is B", "A mass")]
    write_rows("p.csv", rows)
    assert call("eval.score", "p.csv", "out=run", "tracking.enabled=false")
    assert (metrics()["choice_accuracy"], metrics()["n_unparsed"]) == (50, 1)


@pytest.mark.parametrize("method", ["direct", "mmcot"])
def test_a_served_models_thinking_is_stored_and_never_scored(provider, method):
    replies = {
        "0": "<unused94>thought\nAnswer: MRI<unused95>Answer: truth0\nConfidence: 90%",
        "1": cut("<think>truth1"),
    }
    provider.reply = lambda request: replies[request.question[-2]]
    assert not run(*provider.plays("model"), *make_questions(2), f"method={method}")
    whole, thinking = (answers()[id_] for id_ in ("q0", "q1"))
    assert whole["answer"] == "truth0" and whole["steps"][-1]["reply"] == replies["0"]
    assert not thinking["answer"] and thinking["steps"][-1]["truncated"] and column("exact") == [100, 0]
