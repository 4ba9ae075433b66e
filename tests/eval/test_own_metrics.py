"""A user's functions as metrics and as the judge, and what each outcome and cost means."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from scipy import stats

from backends.errors import StopRun, UserError
from eval.analysis.differences import compare_runs
from eval.analysis.study import open_study
from eval.grading.answer import SHORTFALLS, count_outcomes
from programs.api import open_run
from programs.benchmark.loopback import completion
from tests.commands import call, lines, make_questions, metrics, run, write_rows
from tests.fakes import Failure
from tests.studies import questions, scored

MINE = """
def ratio(reference, answer):
    return len(answer) / len(reference)

def surplus(answer, truth):
    return len(answer) - len(truth)

surplus.higher_is_better, surplus.label = False, "Extra letters"

def same(pred, truth, /):
    return pred == truth

def fragile(answer, reference):
    return 1 / len(answer)

def wordy(answer, reference):
    return "0.5"

def f1(answer, reference):
    return 1

def grade(question, reference, answer):
    return {"0": 4, "1": True, "2": False, "3": 2, "4": 0.5}[question[-2]]
"""
UNTRACKED = "tracking.enabled=false"


@pytest.fixture(autouse=True)
def mine(workplace, monkeypatch):
    Path("mine.py").write_text(MINE)
    monkeypatch.syspath_prepend(workplace)
    yield
    sys.modules.pop("mine", None)


def predicted(name, preds, *words):
    write_rows(
        f"{name}.csv", [{"question": f"Number {n}?", "answer": "lung", "pred": own} for n, own in enumerate(preds)]
    )
    return call("eval.score", f"{name}.csv", f"out={name}", "judge=none", UNTRACKED, *words)


def test_own_metrics_get_intervals_tests_and_tables_without_their_code():
    first, second = ["lung", "l", "lungs", "lu", "x" * 9], ["lung", "lun", "lu", "l", "lungs"]
    for name, preds in (("a", first), ("b", second)):
        assert predicted(name, preds, "metrics=[mine.ratio,mine.surplus]")
    Path("mine.py").unlink()
    del sys.modules["mine"]
    ratios = [[len(own) / 4 for own in preds] for preds in (first, second)]
    assert list(open_run("a").frame()["ratio"]) == ratios[0] and metrics("a")["surplus"] == pytest.approx(0.2)
    row, expected = (
        next(own for own in compare_runs(["a", "b"]) if own["metric"] == "ratio"),
        stats.ttest_rel(*ratios[::-1]),
    )
    assert (row["p"], row["low"], row["high"]) == pytest.approx((expected.pvalue, *expected.confidence_interval()))
    call("eval.compare", "a", "b", "columns=surplus", "out=t.tex")
    assert (
        r"b & \textbf{$-$1.000} \\" in Path("t.tex").read_text()
        and r"Extra letters $\downarrow$" in Path("t.tex").read_text()
    )
    assert "mine" not in sys.modules


def test_rescoring_keeps_own_metrics_and_other_code_is_not_compared():
    for name in "ab":
        predicted(name, ["lung", "l"], "metrics=[mine.ratio]")
    Path("mine.py").write_text(MINE.replace("len(answer) / len", "100 * len(answer) / len"))
    del sys.modules["mine"]
    assert call("eval.score", "b", UNTRACKED) and metrics("b")["ratio"] == 62.5
    with pytest.raises(UserError, match="different code for the metric ratio"):
        compare_runs(["a", "b"])
    assert call("eval.score", "b", "metrics=[]", UNTRACKED) and "ratio" not in metrics("b")


def test_an_own_metric_that_is_a_share_gets_the_interval_that_ours_get():
    for name, preds in (("a", ["lung"] * 6), ("b", ["lung"] * 5 + ["liver"])):
        predicted(name, preds, "metrics=[mine.same]")
    rows = {row["metric"]: row for row in compare_runs(["a", "b"])}
    for key in ("score_low", "score_high", "low", "high"):
        assert 100 * rows["same"][key] == pytest.approx(rows["exact"][key])


def test_a_run_that_lacks_an_own_metric_is_named_in_the_caption_and_can_get_it_as_last(capsys):
    predicted("a", ["lung", "l"], "metrics=[mine.ratio]")
    predicted("b", ["lung", "lu"])
    assert call("eval.compare", "a", "b") and "1 of the runs were not scored with ratio" in capsys.readouterr().out
    assert call("eval.score", "last", "metrics=[mine.ratio]", UNTRACKED) and metrics("b")["ratio"] == 0.75


@pytest.mark.parametrize("target", ["a.mine.ratio", "os.rename", "gone.ratio"])
def test_rescoring_runs_no_function_on_the_word_of_a_folder_alone(target):
    predicted("a", ["lung"], "metrics=[mine.ratio]")
    shutil.copy("mine.py", "a")
    Path("a/run.json").write_text(Path("a/run.json").read_text().replace("mine.ratio", target))
    with pytest.raises(UserError, match="not run unasked"):
        call("eval.score", "a", UNTRACKED)
    assert call("eval.score", "a", "metrics=[]", UNTRACKED)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mine.blue", "cannot be imported"),
        ("bleu", "write mine.bleu"),
        ("mine.f1", "is taken"),
        ("mine.fragile", "failed on question .*ZeroDivisionError"),
        ("mine.wordy", "it returned '0.5'"),
        ("json.loads", "must take `answer` and `reference`"),
    ],
)
def test_a_metric_that_cannot_work_is_named(name, message):
    with pytest.raises(UserError, match=message):
        predicted("a", ["lung", ""], f"metrics=[{name}]")


def test_a_function_judges_and_what_is_no_grade_stays_unjudged():
    assert not predicted("a", ["x"] * 6, "judge=mine.grade")
    assert [score["grade"] for score in lines("a/scores.jsonl")] == [4, 4, 1, 2, None, None]
    assert "KeyError" in lines("a/scores.jsonl")[-1]["verdict"]
    Path("mine.py").write_text(MINE.replace('"4": 0.5}', '"4": 3, "5": 3}').replace('"0": 4', '"0": 1'))
    del sys.modules["mine"]
    assert call("eval.score", "a", UNTRACKED) and [own["grade"] for own in lines("a/scores.jsonl")] == [
        1,
        4,
        1,
        2,
        3,
        3,
    ]


def test_outcomes_mean_the_same_everywhere_and_refusals_count_as_wrong(capsys):
    refusal = "I'm sorry, but I can't assist with that."
    results = {
        0: {"error": "error: 500"},
        1: {"error": f"refusal: {refusal}"},
        2: {"answer": refusal},
        3: {"answer": "I cannot determine this from the image."},
        4: {"answer": "<think>Hm"},
        6: {"answer": "It is hard to say. The finding is truth6."},
    }
    scored("a", questions(8), 8, results=results)
    Path("mine.py").write_text("def grade(answer, reference): return None if reference == 'truth5' else 4")
    assert not call("eval.score", "a", "judge=mine.grade", UNTRACKED)
    expected = dict(zip(SHORTFALLS, (2, 2, 1, 1, 1), strict=True))
    counted, row = count_outcomes(open_study(["a"], paired=False)[0].runs[0].rows), compare_runs(["a"])[0]
    summary = " ".join(capsys.readouterr().out.split())
    for name, count in expected.items():
        assert metrics("a")[f"n_{name}"] == counted[name] == row[f"n_{name}"] == count and f"{name} {count}" in summary
    assert (metrics("a")["accuracy"], metrics("a")["accuracy_min"], metrics("a")["accuracy_max"]) == (None, 25, 37.5)
    assert "accuracy 25.00 to 37.50 8" in summary


@pytest.mark.slow
def test_cost_is_the_methods_whatever_was_cached_and_paid_is_what_was_billed(provider, served):
    from programs.benchmark.loopback import filler

    def reply(request):
        usage = {"prompt_tokens": 9_000, "completion_tokens": 1_000, "total_tokens": 10_000}
        return (
            Failure(401) if len(provider.requests) == 5 else completion(filler(request.prompt), "") | {"usage": usage}
        )

    provider.reply = reply
    prices = [f"{role}.{side}_price=1" for role in ("model", "llm") for side in ("input", "output")]
    words = [*served, *prices, *make_questions(2), "concurrency=1"]
    with pytest.raises(StopRun):
        run(*words)
    assert run(*words)
    billed = len(provider.requests) - 1
    assert (metrics()["cost"], metrics()["paid"]) == pytest.approx((metrics()["calls"] / 100, billed / 100))
    assert run(*words, "method=mccot_no_guide", "out=ablation") and metrics("ablation")["n_cached"]
    assert metrics("ablation")["paid"] == pytest.approx((len(provider.requests) - 1 - billed) / 100)
    call("eval.compare", "run", "ablation", "out=c.json")
    row = json.loads(Path("c.json").read_text())[0]
    assert row["cost"] == metrics("ablation")["cost"] == pytest.approx(row["calls"] / 100)
