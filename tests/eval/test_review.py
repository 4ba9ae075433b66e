"""Blind grading, from the page in a real browser to the agreement."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from sklearn.metrics import cohen_kappa_score

from backends.errors import UserError
from eval.analysis.agreement import print_agreement
from eval.analysis.kappa import weighted_kappa
from tests.commands import call, write_rows
from tests.reviews import items_of, runs_to_review
from tests.studies import questions, scored

runs = pytest.fixture(runs_to_review, name="runs")


def graded(file, name="", change=None, part=slice(None)):
    """As one who knows the truth would."""
    rows = [
        {
            "item": own["code"],
            "grader": name,
            "grade": 4 if own["reference"] in own["answer"].lower() else 1,
            "comment": "",
        }
        for own in items_of()
    ]
    write_rows(file, [change(row) if change else row for row in rows][part])
    return file


def found(*files, **options):
    assert print_agreement(files, out=Path("found.json"), **options)
    return json.loads(Path("found.json").read_text())


def test_files_as_a_spreadsheet_saves_them(runs):
    call("eval.review", *runs)
    expected = found(graded("plain.csv", "Öz"))
    rows = list(csv.reader(Path("plain.csv").read_text(encoding="utf-8").splitlines()))
    untidy = [["Grades, March"], [], [" Item", "GRADER", "Grade", "Reference wrong"]]
    untidy += [
        [item.upper(), "Öz" * (at == 0), f"{grade},00", "FALSE"] for at, (item, _, grade, _) in enumerate(rows[:0:-1])
    ]
    for file, encoding, separator in (("a.csv", "cp1252", ";"), ("b.txt", "utf-16", "\t")):
        Path(file).write_text("".join(separator.join(row) + "\r\n" for row in [*untidy, [""] * 4]), encoding=encoding)
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append([float(cell) if cell.isdigit() else cell for cell in row])
    book.save("c.xlsx")
    graded("first.csv", "Öz", part=slice(20)), graded("second.csv", "Öz", part=slice(10, None))
    for files in ("a.csv", "b.txt", "c.xlsx", "[first.csv,second.csv]"):
        assert found(files, encoding="cp1252" if files == "a.csv" else None) == expected, files


def test_several_graders_half_done_work_and_another_judge(runs):
    call("eval.review", *runs)
    lenient = graded("b.csv", change=lambda row: row | {"grade": max(row["grade"], 2)})
    result = found(graded("a.csv"), lenient, regrade=lambda pairs: [1 + 3 * (q.reference == a) for q, a in pairs])
    assert [(row["one"], row["other"]) for row in result["agreement"]][1:] == [("judge (as chosen)", "b"), ("a", "b")]
    between = result["agreement"][-1]
    assert (between["right_or_wrong"]["value"], between["same_grade"]["value"]) == (100, 50)
    assert result["methods"][1]["graders"]["value"] == pytest.approx(75 + 25 / 6)
    half = found(graded("half.csv", change=lambda row: row | {"grade": 4}, part=slice(15)))["methods"][0]["graders"]
    assert half["value"] == pytest.approx(100 * (half["n"] - 1) / half["n"]) and half["n"] < 14


def test_the_key_is_found_after_a_move_and_never_overwritten(runs, caplog):
    call("eval.review", *runs)
    expected, (key,) = found(graded("a.csv")), Path().glob("*.key.json")
    with pytest.raises(UserError, match="would be overwritten"):
        print_agreement(["a.csv"], out=key)
    for name in (*runs, key):
        shutil.move(name, Path("old/study").mkdir(parents=True, exist_ok=True) or "old/study")
    with pytest.raises(UserError, match="key of the review R.* is not here.*key=FILE"):
        found("a.csv")
    assert (
        found("a.csv", key="old")["agreement"] == expected["agreement"] and "at the time of the review" in caplog.text
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda row: row | {"grade": "3.5"}, "Row 2 has the grade '3.5'"),
        (lambda row: row | {"grade": ""}, "holds no grade yet"),
        (lambda row: row | {"item": row["item"] + "00"}, "is not in its review"),
        (lambda row: row | {"item": row["item"][:10] + "1"}, "a second grade"),
        (lambda row: {"question": "What?"}, "needs one column `item`"),
    ],
)
def test_a_bad_file_is_named(runs, change, message):
    call("eval.review", *runs, "images=false")
    with pytest.raises(UserError, match=message):
        found(graded("a.csv", change=change))


def test_graders_correct_the_judges_accuracy_on_the_whole_run():
    """The judge passes 20 wrong answers of the second run."""
    asked = questions(120, 120)
    runs = scored("direct", asked, 30, grades={}), scored("mccot", asked, 60, grades=dict.fromkeys(range(100, 120), 4))
    call("eval.review", *runs, "limit=60", "images=false")
    row = found(graded("a.csv"))["methods"][1]
    sample = {int(own["reference"].removeprefix("truth")) for own in items_of()}
    judged, errors = (
        100.0 * ((np.arange(120) < 60) | (np.arange(120) >= 100)),
        np.array([-100.0 * (n >= 100) for n in sample]),
    )
    corrected = row["corrected"]
    assert (corrected["value"], corrected["n"]) == (pytest.approx(judged.mean() + errors.mean()), 120)
    assert corrected["low"] < 50 < corrected["high"] and row["corrected_difference"]["value"] == pytest.approx(
        corrected["value"] - 25
    )


def test_one_graders_files_must_agree(runs):
    call("eval.review", *runs, "images=false")
    with pytest.raises(UserError, match="Öz gives 15 answers another grade"):
        found(graded("a.csv", "Öz"), graded("b.csv", "Öz", lambda row: row | {"grade": 4}))


def test_kappa_is_the_usual_one_and_its_interval_is_honest():
    random = np.random.default_rng(0)
    one = random.integers(1, 5, 80)
    other = np.where(random.random(80) < 0.6, one, random.integers(1, 5, 80))
    pairs = list(zip(one, other, strict=True))
    kappa, low, high = weighted_kappa(pairs, range(80))
    assert low < kappa == pytest.approx(cohen_kappa_score(one, other, weights="quadratic")) and kappa < high < 1
    assert weighted_kappa(pairs * 3, [*range(80)] * 3) == pytest.approx((kappa, low, high))
    assert weighted_kappa([(1, 1), (4, 4)] * 10, range(20)) == (1, None, None)
    assert weighted_kappa([(4, 4)] * 20, range(20)) == (None, None, None)
