"""Statistics and eval.compare."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from backends.errors import UserError
from eval.analysis.stats import clustered_mean, holm
from tests.commands import QUIET, call, make_questions, run, write_rows


@pytest.mark.parametrize(("images", "most_questions"), [(96, 12), (55, 4), (20, 12)])
def test_the_interval_covers_the_truth_on_clustered_data(images, most_questions):
    random, truth, covered = np.random.default_rng(0), 100 * (0.4 - 0.3), 0
    for _ in range(2000):
        clusters = np.repeat(np.arange(images), random.integers(1, most_questions + 1, images))
        first, second = (
            random.random(len(clusters)) < random.beta(a, b, images)[clusters] for a, b in ((0.8, 1.2), (0.6, 1.4))
        )
        low, high = clustered_mean(100.0 * first - 100.0 * second, clusters.tolist()).interval()
        covered += low <= truth <= high
    print(f"coverage {covered / 20:.1f}%")
    assert 93 <= covered / 20 <= 97


@given(st.lists(st.integers(-100, 100), min_size=3, max_size=30).filter(lambda values: len(set(values)) > 1))
def test_single_questions_give_the_t_test_and_copies_add_nothing(values):
    alone, expected = clustered_mean(values, range(len(values))), stats.ttest_1samp(values, 0)
    assert (alone.p, *alone.interval()) == pytest.approx((expected.pvalue, *expected.confidence_interval()))
    assert clustered_mean(values * 3, [*range(len(values))] * 3).interval() == pytest.approx(alone.interval())


def test_holm_and_one_image():
    assert holm([0.01, None, 0.04, 0.03]) == pytest.approx([0.03, None, 0.06, 0.06])
    assert clustered_mean([1, 2], ["a", "a"]).interval() == (None, None)


def predicted(name, right, count=12, order=1):
    rows = [
        {
            "image": f"/their/{n % 3}.png",
            "question": f"What is number {n}?",
            "answer": f"truth{n}",
            "pred": f"truth{n}" if n < right else "no",
        }
        for n in range(count)
    ]
    write_rows(f"{name}.csv", rows[::order])
    call("eval.score", f"{name}.csv", f"out={name}", *QUIET)
    return name


def test_differences_between_prediction_files_in_any_order():
    assert call("eval.compare", predicted("a", 3), predicted("b", 7, order=-1), predicted("c", 3), "out=c.json")
    rows = {row["run"]: row for row in json.loads(Path("c.json").read_text()) if row["metric"] == "f1"}
    assert rows["b"]["low"] < rows["b"]["delta"] == pytest.approx(100 / 3) and rows["b"]["p"] == pytest.approx(
        2 * rows["b"]["p_uncorrected"]
    )
    assert [rows["c"][key] for key in ("delta", "low", "high", "p")] == [0, 0, 0, 1] and "a" not in rows


def test_our_run_compares_with_someone_elses_file(served):
    run(*served, *make_questions(12), "method=direct")
    call("eval.compare", "run", predicted("theirs", 6), "out=c.csv")
    with open("c.csv", encoding="utf-8-sig") as stream:
        assert [(row["delta"], row["calls"]) for row in csv.DictReader(stream) if row["metric"] == "exact"] == [
            ("", "12"),
            ("50.0", ""),
        ]


def test_other_questions_and_other_judges_are_refused(provider):
    with pytest.raises(UserError, match="different questions: they have 12 and 11"):
        call("eval.compare", predicted("a", 3), predicted("b", 3, count=11))
    provider.reply = lambda request: "4"
    call("eval.score", predicted("c", 3), *provider.plays("judge"), "tracking.enabled=false")
    with pytest.raises(UserError, match="different judges"):
        call("eval.compare", "a", "c")


def test_tables_escape_names_and_label_published_figures():
    runs = predicted("a", 3), predicted("b", 7)
    call("eval.score", "b.csv", "out=b", "name='50% <b>|x_y'", *QUIET)
    for suffix in ("md", "tex"):
        call("eval.compare", *runs, f"out=c.{suffix}", "published=3")
    markdown, latex = Path("c.md").read_text(), Path("c.tex").read_text()
    assert r"50% \<b\>\|x_y" in markdown and r"50\% \textless{}b\textgreater{}\textbar{}x\_y" in latex
    assert "mccot (published: LLaVA-v1.5-7B, GPT-3.5, judge DeepSeek-V2)" in markdown and "the floor" in markdown


def test_three_datasets_make_the_papers_table(served, data):
    run(*served, "-m", "dataset=path_vqa,vqa_rad,slake", f"dataset.root={data}", "method=direct,mccot", "limit=4")
    call("eval.compare", *sorted(Path("run").iterdir()), "out=t.md", "published=3")
    table = Path("t.md").read_text()
    assert "| Method | PathVQA paper_recall | PathVQA f1 |" in table and "Mean paper_recall" in table
    assert "| 49.90 | - |" in table and "| 58.93 |" in table and table.count("\n| mccot |") == 1
