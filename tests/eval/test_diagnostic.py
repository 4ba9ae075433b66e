"""eval.diagnostic's figures, each against a calculation of its own."""

import json
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score, roc_auc_score

from backends.errors import UserError
from eval.analysis.diagnostic.curves import figures
from eval.analysis.diagnostic.thresholds import open_threshold
from eval.analysis.study import open_study
from eval.runs.power import detectable
from tests import studies
from tests.commands import QUIET, call, mccot, run, write_rows
from tests.question_files import delimited, pictures
from tests.test_docs import blocks

N = 40
TRUTH = np.arange(N) % 5 < 2
SEX = np.array(["F", "M"])[np.arange(N) % 2]
READER = TRUTH ^ (np.arange(N) < 6)


def word(flag):
    return "yes" if flag else "no"


def scores(seed, skill=1.2):
    return 1 / (1 + np.exp(-skill * (2 * TRUTH - 1) - 1.5 * np.random.default_rng(seed).normal(size=N)))


def made(name, probabilities, patients="P", changes=None, **more):
    def extra(n):
        return {"Sex": str(SEX[n]), "age": str(20 + n), "effusion_ann": "" if n == 9 else str(int(READER[n]))}

    fields = {"reference": lambda n: word(TRUTH[n]), "extra": extra, "patient": lambda n: f"{patients}{n}"}
    asked = studies.questions(N, N, patients, 100 * (patients != "P"), closed=True, finding="effusion", **fields)
    results = {
        n: {"answer": word(p > 0.5), "probability": p, "confidence": max(p, 1 - p), "confidence_from": "tokens"}
        for n, p in enumerate(probabilities.tolist())
    }
    return studies.scored(name, asked, results=results | (changes or {}), **more)


def diagnose(*words):
    assert call("eval.diagnostic", *words, "out=d.json")
    rows = json.loads(Path("d.json").read_text())
    return {(row["run"], row["metric"], *filter(None, (row["group"], row["against"]))): row for row in rows}


def test_each_figure_with_failed_and_abstained_answers():
    p, unanswered = (
        scores(0),
        {0: {"answer": "", "error": "timeout"}, 2: {"answer": "I cannot determine this from the image."}},
    )
    other_source = {"answer": word(p[5] > 0.5), "probability": 0.0, "confidence": 1.0, "confidence_from": "samples"}
    found = diagnose(made("a", p, changes={**unanswered, 5: other_source}), "by=[sex,age]")
    answered = ~np.isin(np.arange(N), (0, 2))
    yes, no, known = answered & (p > 0.5), answered & (p <= 0.5), answered & (np.arange(N) != 5)
    right, sure = np.where(TRUTH, yes, no), np.where(known, np.maximum(p, 1 - p), 0)
    tenths = np.ceil(sure * 10)
    expected = {
        "tp": ((TRUTH & yes).sum(), 16),
        "fn": ((TRUTH & no).sum(), 16),
        "fp": ((~TRUTH & yes).sum(), 24),
        "tn": ((~TRUTH & no).sum(), 24),
        "unanswered_positive": (1, 16),
        "n_failed": (1, N),
        "n_abstained": (1, N),
        "sensitivity": (yes[TRUTH].mean(), 16),
        "sensitivity_answered": (yes[TRUTH & answered].mean(), 15),
        "specificity": (no[~TRUTH].mean(), 24),
        "ppv": (TRUTH[yes].mean(), yes.sum()),
        "npv": (1 - TRUTH[no].mean(), no.sum()),
        "accuracy": (right.mean(), N),
        "auroc": (roc_auc_score(TRUTH[known], p[known]), 37),
        "brier": (((p - TRUTH)[known] ** 2).mean(), 37),
        "confidence_auroc": (roc_auc_score(right[known], sure[known]), 37),
        "accuracy_surest_half": (right[np.argsort(sure)[20:]].mean(), 20),
        "calibration_error": (sum(abs((sure - right)[tenths == own].sum()) for own in range(1, 11)) / 37, 37),
    }
    for metric, figure in expected.items():
        assert (found["a", metric]["value"], found["a", metric]["n"]) == pytest.approx(figure), metric
    assert found["a", "sensitivity", "F"]["value"] == pytest.approx(yes[TRUTH & (SEX == "F")].mean())
    assert found["a", "accuracy", "under 30"]["value"] == pytest.approx(right[:10].mean())


def test_runs_against_the_first_and_against_a_reader():
    first, second = scores(0), scores(1, 4)
    found = diagnose(made("a", first), made("b", second), "readers=[ann]", "difference=0.1")
    read = np.arange(N) != 9
    gains = ((second > 0.5) == TRUTH) * 1.0 - ((first > 0.5) == TRUTH)
    assert found["b", "sensitivity_difference", "a"]["value"] == pytest.approx(gains[TRUTH].mean())
    assert found["b", "auroc_difference", "a"]["value"] == pytest.approx(
        roc_auc_score(TRUTH, second) - roc_auc_score(TRUTH, first)
    )
    assert (found["ann", "specificity"]["value"], found["ann", "specificity"]["n"]) == pytest.approx((20 / 23, 23))
    against = found["b", "accuracy_difference", "ann"]
    assert against["value"] == pytest.approx(((second > 0.5) == TRUTH)[read].mean() - (READER == TRUTH)[read].mean())
    assert against["n"] == 39 and against["p"] >= against["p_uncorrected"]
    assert found["b", "accuracy_patients_needed", "a"]["value"] == np.ceil(gains.var(ddof=1) * (2.801585 / 0.1) ** 2)
    for words, problem in (
        (["readers=bob"], "reader 'bob'"),
        (["by=site"], "not a column"),
        (["difference=5"], "0.05"),
    ):
        with pytest.raises(UserError, match=problem):
            diagnose("a", *words)


def test_thresholds_are_chosen_on_other_patients_of_the_same_method():
    pilot, tested = scores(2), scores(3)
    made("pilot", pilot, "Q", labels={"method": "a"})
    found = diagnose(made("a", tested), "threshold=pilot", "sensitivity=0.9")
    cut, bar = found["a", "threshold"]["value"], np.sort(np.maximum(pilot, 1 - pilot))[20]
    assert (pilot[TRUTH] >= cut).sum() == 15 and np.sort(pilot[TRUTH])[1] == pilot[pilot >= cut].min()
    assert found["a", "specificity_at_threshold"]["value"] == pytest.approx((tested[~TRUTH] < cut).mean())
    kept = np.maximum(tested, 1 - tested) >= bar
    assert found["a", "share_answered"]["value"] == pytest.approx(kept.mean())
    assert found["a", "accuracy_answered"]["value"] == pytest.approx(((tested > 0.5) == TRUTH)[kept].mean())
    strict = diagnose("a", "threshold=pilot", "accuracy=0.9")["a", "confidence_threshold"]["value"]
    assert ((pilot > 0.5) == TRUTH)[np.maximum(pilot, 1 - pilot) >= strict].mean() >= 0.9
    for setting in ("pilot", bar):
        said = [
            open_threshold(setting).unsure({"confidence": own, "confidence_from": "tokens"}) for own in (bar, 0.5, None)
        ]
        assert said[0] is None and all(own.startswith("unsure") for own in said[1:])
    assert "0.9991, below the threshold of 0.9992" in open_threshold(0.9992).unsure({"confidence": 0.9991})
    assert open_threshold("pil", studies.settings()).confidence == bar
    with pytest.raises(UserError, match="pilot had method=mccot, not direct"):
        open_threshold("pilot", studies.settings() | {"choices": {"method": "direct"}})
    for folder, problem in (("a", "patients or images that are reported"), (made("b", pilot, "Q"), "method, prompts")):
        with pytest.raises(UserError, match=problem):
            diagnose("a", f"threshold={folder}")


@pytest.mark.parametrize("ordered", [True, False])
def test_classes_get_a_confusion_matrix_and_a_kappa(ordered):
    classes, truth = ("cold", "warm", "hot"), np.arange(12) % 3
    said = np.where(np.arange(12) < 5, (truth + 1) % 3, truth)
    fields = {"options": dict(zip("ABC", classes, strict=True)), "grades": classes * ordered, "finding": "heat"}
    asked = studies.questions(12, 6, reference=lambda n: classes[truth[n]], closed=True, **fields)
    results = {n: {"answer": "ABC"[own]} for n, own in enumerate(said)} | {11: {"answer": "Hmm"}}
    found = diagnose(studies.scored("a", asked, results=results))
    kappa = cohen_kappa_score(truth[:11], said[:11], weights="quadratic" if ordered else None)
    assert found["a", "weighted_kappa" if ordered else "kappa"]["value"] == pytest.approx(kappa)
    assert [found["a", f"confusion: hot > {own}"]["value"] for own in (*classes, "(unanswered)")] == [1, 0, 2, 1]


@pytest.mark.slow
def test_open_questions_and_imported_probabilities(caplog):
    results = {n: {"confidence": 1 - n / 20, "confidence_from": "samples"} for n in range(12)}
    found = diagnose(studies.scored("a", studies.questions(), 5, results=results))
    assert found["a", "accuracy_surest_half"]["value"] == pytest.approx(5 / 6) and ("a", "auroc") not in found
    rows = [
        {"question": f"Q{n}?", "answer": word(TRUTH[n]), "pred": word(p > 0.5), "probability": p}
        for n, p in enumerate(scores(0))
    ]
    write_rows("p.csv", rows)
    assert call("eval.score", "p.csv", "out=b", "judge=none", "tracking.enabled=false")
    assert diagnose("b")["b", "auroc"]["value"] == pytest.approx(roc_auc_score(TRUTH, scores(0)))
    write_rows("p.csv", [{**row, "probability": "85%"} for row in rows])
    assert call("eval.score", "p.csv", "out=c", "judge=none", "tracking.enabled=false")
    assert diagnose("c")["c", "auroc"]["value"] is None and "'85%' is not from 0 to 1" in caplog.text


def test_unjudged_answers_leave_no_accuracy_and_no_curve():
    results = {n: {"confidence": 1 - n / 20, "confidence_from": "samples"} for n in range(12)}
    results[0] = {"answer": "", "error": "timeout"}
    found = diagnose(studies.scored("a", studies.questions(), 5, results=results, grades={7: None, 8: None}))
    assert found["a", "accuracy"]["value"] is None and ("a", "accuracy_surest_half") not in found
    assert (found["a", "n_failed"]["value"], found["a", "n_failed"]["n"]) == (1, 12)
    assert not figures(*open_study(["a"], paired=False))


@pytest.mark.slow
def test_the_report_names_no_figure_after_a_column_that_is_not_shared():
    asked = studies.questions(8, reference=lambda n: word(n % 2), closed=True, extra={"Finding": "secret"})
    results = {n: {"probability": n / 10, "confidence": 0.6, "confidence_from": "tokens"} for n in range(8)}
    drawn = dict(figures(*open_study([studies.scored("a", asked, 8, results=results)], paired=False)))
    assert "yes/no" in drawn["ROC"] and "secret" not in drawn["ROC"] and diagnose("a")["a", "tp"]["finding"] == "secret"


@pytest.mark.slow
def test_every_kind_of_file_keeps_text_as_text():
    made("a", scores(0), labels={"method": "<b>$x_1$"})
    for suffix in ("csv", "md", "tex", "html", "pdf"):
        assert call("eval.diagnostic", "a", made("b", scores(1)), "readers=ann", f"out=d.{suffix}")
    page = Path("d.html").read_text()
    assert "<b>" not in page and "&lt;b&gt;" in page and page.count("<img") == 3
    assert r"\$x\_1\$" in Path("d.tex").read_text() and Path("d.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.slow
def test_a_sheet_is_answered_and_diagnosed(provider, served):
    pictures(*(f"{n}.png" for n in range(4)))
    rows = [[f"{n}.png", n // 2, n % 2, n < 3, "mass|cyst" if n else "No Finding"] for n in range(4)]
    delimited([["image", "patient_id", "mass", "cyst", "Dr Lee"], *rows])
    provider.reply = lambda request: "Yes" if "mass" in request.prompt else "No"
    assert run(*served, "method=direct", "dataset=labels", "dataset.path=q.csv", "dataset.findings=[mass,cyst]")
    assert call("eval.diagnostic", "run", "readers=[Dr Lee]", "out=d.json")
    rows = [row for row in json.loads(Path("d.json").read_text()) if row["metric"] == "sensitivity"]
    assert [(row["finding"], row["value"]) for row in rows] == [("cyst", 0), ("cyst", 2 / 3), ("mass", 1), ("mass", 1)]


@pytest.mark.slow
def test_the_manuals_study_with_readers_added_after_the_run(provider, served, capsys):
    pictures(*(f"{n}.png" for n in range(1, 5)))
    sheet = blocks("diagnostic.md", "csv")[0]
    *runs, study = (shlex.split(line)[1:] for line in blocks("diagnostic.md", "bash")[0].splitlines())
    for text in ("\n".join(line.rsplit(",", 2)[0] for line in sheet.splitlines()), sheet):
        Path("labels.csv").write_text(text)
        provider.requests.clear()
        assert all(mccot(*words, *served, *QUIET) for words in runs)
    assert not provider.requests and mccot(*study)
    assert "mccot against ann" in Path("study.html").read_text()
    assert mccot(*runs[0], *served, *QUIET, "dry_run=true") and "sensitivity for effusion" in capsys.readouterr().out


def test_a_dry_run_says_what_its_size_can_show():
    asked = studies.questions(100, 1, reference=lambda n: word(n < 20), finding="mass", cluster=lambda n: f"P{n // 4}")
    assert "15.3 to 30.7 points in accuracy, and 34.3 to 68.6 points in sensitivity for mass" in detectable(asked)
    assert "15.3 points" in detectable(100) and not detectable([replace(asked[0], reference=None)])
