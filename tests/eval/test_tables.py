"""The rows, columns and names of a paper's tables, breakdowns, and the methods paragraph."""

import re
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backends.errors import UserError
from eval.analysis.breakdowns import by_column, left_out
from eval.analysis.column_values import read_numbers
from eval.analysis.differences import compare_runs
from eval.analysis.study import open_study
from eval.grading.metrics import METRICS, Metric
from tests.commands import call, make_questions, metrics, run
from tests.studies import questions, scored


def on_two_datasets(*identities, results=({}, {})):
    runs = []
    for at, identity in enumerate(identities):
        asked, name = questions(4, 4, f"set{at}", 10 * at), f"set{at}"
        shutil.rmtree(f"runs/{name}", ignore_errors=True)
        direct = identity | {"method": {}, "code": {}, "prompts": {}, "model": {}}
        for method, own in (("direct", {"identity": direct}), ("mine", {"identity": identity, "results": results[at]})):
            runs.append(scored(f"runs/{name}/{method}", asked, labels={"method": method, "dataset": name}, **own))
    return {(row["label"], row["dataset"]) for row in compare_runs(runs)}


@pytest.mark.parametrize(
    "part", [{"code": {"forward": "b"}}, {"prompts": {"look": "b"}}, {"method": {"attributes": "b"}}]
)
def test_a_method_that_was_edited_between_benchmarks_has_two_rows(part):
    before = {"code": {"forward": "a"}, "prompts": {"look": "a"}, "method": {"attributes": "a"}}
    assert on_two_datasets(before, before | part) == {("mine (version 1)", "set0"), ("mine (version 2)", "set1")}


def test_a_method_that_lacks_a_benchmark_has_no_cost_that_passes_for_that_of_all():
    on_two_datasets({"code": {"forward": "a"}}, {"code": {"forward": "b"}})
    call("eval.compare", *sorted(Path("runs").glob("*/*")), "columns=exact,cost", "out=t.md")
    costs = re.findall(r"(?m)^\| (direct|mine).* \| (\S+) \|$", Path("t.md").read_text(encoding="utf-8"))
    assert costs == [("direct", r"\$4.00"), ("mine", "-"), ("mine", "-")]


def test_tuning_seeds_make_one_row_that_is_not_zero_shot_if_one_of_them_is_not():
    asked = questions(4)
    runs = [
        scored(
            f"seed{seed}",
            asked,
            seed,
            labels={"method": "mine"},
            identity={"prompts": {"look": seed}},
            prompts={"look": {"demos": [{}] * seed}},
            tuning={"optimizer": "bootstrap", "seed": seed, "settings": "alike"},
            measures={"overlap_questions": 0},
        )
        for seed in (0, 1)
    ]
    row = next(row for row in compare_runs(runs) if row["metric"] == "exact")
    assert (row["label"], row["score"], row["repeats"]) == ("mine (tuned, not zero-shot)", 12.5, 2)


def test_a_new_metric_of_ours_needs_only_its_entry(monkeypatch):
    monkeypatch.setitem(METRICS, "letters", Metric("letters", "Letters", lambda answer: len(answer.text)))
    assert metrics(scored("a", questions(4), 4))["letters"] == 6
    call("eval.compare", "a", "columns=letters", "out=t.tex"), call("eval.export", "a", "out=e.csv")
    assert "Letters" in Path("t.tex").read_text(encoding="utf-8") and b",letters" in Path("e.csv").read_bytes()


def test_an_edited_file_or_another_temperature_splits_a_row_and_a_window_or_a_port_does_not():
    plain = {"model": {"api_base": "http://one/v1"}, "image": {"window": None}}
    assert ("mine", "mean") in on_two_datasets(
        plain, {"model": {"api_base": "http://two/v1"}, "image": {"window": "lung"}}
    )
    files = [{0: {"files": {f"/{own}/prompt.txt": own}}} for own in "ab"]
    assert ("mine (version 2)", "set1") in on_two_datasets(plain, plain, results=files)
    warm = {"model": {"api_base": "http://one/v1", "temperature": 0.7}}
    assert ("mine (model.temperature=0.7)", "set1") in on_two_datasets(plain, warm)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("word", "label"),
    [
        ("add_specialists=skin.yaml", "mccot (with skin)"),
        ("add_specialists=anatomy.yaml", "mccot (reworded specialists)"),
        ("method.guide=false", "mccot (method.guide=false)"),
    ],
)
def test_a_changed_method_never_passes_for_the_published_one(served, word, label):
    for name in ("skin", "anatomy"):
        Path(f"{name}.yaml").write_text("abilities: Reads rashes.")
    run(*served, *make_questions(1), word)
    assert compare_runs(["run"])[0]["label"] == label


def test_yes_or_no_questions_lead_with_their_own_measures_and_one_run_is_enough(capsys):
    asked = questions(10, reference=lambda n: "yes" if n < 4 else "no", closed=True)
    scored("a", asked, results={n: {"answer": "Yes." if n in (0, 1, 2, 9) else "No."} for n in range(10)})
    assert call("eval.compare", "a", "out=t.md")
    table = Path("t.md").read_text()
    assert "| Method | scans closed_accuracy | scans sensitivity | scans specificity |" in table
    assert "| a | 80.00 | 75.00 (n=4) | 83.33 (n=6) |" in table and "f1" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("baseline=c", "names no run of the model eye"),
        ("columns=f2", "no metric f2"),
        ("names.c=Ours", "They have: a; eye; b"),
        ("names.a=b", "would both be called b"),
        ("label=a}b", "only letters"),
    ],
)
def test_a_choice_that_fits_no_run_is_refused(word, message):
    asked = questions(2)
    with pytest.raises(UserError, match=message):
        call("eval.compare", scored("a", asked), scored("b", asked), word)


def test_a_mixed_benchmark_has_one_accuracy_and_its_breakdowns_cover_every_question():
    asked = questions(
        25,
        options=lambda n: {"A": f"truth{n}", "B": "other"} if n else {},
        extra=lambda n: {"modality": "CT" if n < 10 else "MRI"},
    )
    (group,) = open_study([scored("a", asked, 15)], paired=False)
    parts = by_column(group, group.metric)["modality"]
    assert [(part["n_scored"], part["scores"][0][0]) for part in parts] == [([15], pytest.approx(100 / 3)), ([10], 100)]
    assert metrics("a")["overall_accuracy"] == 60


@pytest.mark.slow
def test_numbers_and_dates_are_put_in_ranges_and_what_is_left_out_is_named():
    def extra(n):
        age = "unknown" if n < 4 else "9999" if n == 4 else f"{20 + n * 0.6:.1f}".replace(".", ".,"[n % 2])
        return {
            **{"age": age, "note": f"n{n}", "ward": f"w{n % 50}", "patient_id": str(n // 2), "stage": str(12 - n % 4)},
            **{"dose": f"{220 + 15 * n:,}", "sex": ["M", "m", " M", "F"][n % 4]},
            "day": f"2023-{1 + n % 12:02}-{1 + n % 28:02} 10:30",
            "dicom_day": f"{2020 + n % 2}{1 + n % 3:02}{1 + n % 28:02}",
            "mixed_day": ["2023-01-05", "7 Jan 2023", "14.02.2023", "2/28/2023", "March 3, 2023"][n % 5],
            "us_day": f"{1 + n % 2}/{1 + n % 28}/2023",
            "any_day": f"{1 + n % 12}/{1 + n % 11}/{2020 + n % 2}",
        }

    (group,) = open_study([scored("a", questions(100, 4, extra=extra), 50)], paired=False)
    notes = left_out(group)
    sizes = {name: {own["value"]: own["n"] for own in parts} for name, parts in by_column(group, "f1").items()}
    assert all(sum(own.values()) == 100 for own in sizes.values())
    ages = list(sizes["age"].items())
    assert ages[:2] == [("under 30", 12), ("30 to under 40", 17)] and ages[-2:] == [("70 or more", 17), ("unknown", 4)]
    top, count = list(sizes["dose"].items())[-1]
    assert count == sum(220 + 15 * n >= int(top.removesuffix(" or more")) > 1000 for n in range(100))
    assert sizes["sex"] == {"M": 75, "F": 25} and list(sizes["stage"]) == ["9", "10", "11", "12"]
    assert list(sizes["day"]) == ["2023Q1", "2023Q2", "2023Q3", "2023Q4"] and len(sizes["dicom_day"]) == 6
    assert len(sizes["mixed_day"]) == 5 and all(day.startswith("2023-0") for day in sizes["mixed_day"])
    assert list(sizes["us_day"]) == ["2023-01", "2023-02"] and list(sizes["any_day"]) == ["2020", "2021"]
    assert (
        "day or the month first" in notes["any_day"]
        and "(30 other values)" in sizes["ward"].keys() & sizes["patient_id"]
    )
    assert "note" not in sizes and notes["note"] == "Each of its 100 values belongs to one question."


@given(
    st.lists(st.integers(-(10**9), 10**9), min_size=1),
    st.sampled_from([",.", ".,", " ,", "'."]),
    st.sampled_from(["", " mm", "%"]),
)
def test_numbers_are_read_in_the_forms_of_each_country(cents, marks, unit):
    typed = {f"{own / 100:,.2f}".translate(str.maketrans(",.", marks)) + unit: own / 100 for own in cents}
    assert read_numbers(typed) == typed


@pytest.mark.slow
def test_the_methods_paragraph_comes_from_the_record_and_names_no_place(provider, served, workplace):
    provider.reply = lambda request: "I cannot tell." if "number 0" in request.prompt else "truth1"
    run(*served, *make_questions(6, 3, patient_id="Doe"), "method=direct", "model.temperature=0.3", "limit=6", "seed=7")
    Path("questions.csv").unlink()
    assert call("eval.export", "run", "out=methods.md")
    text = Path("methods.md").read_text(encoding="utf-8")
    for words in (
        "6 questions",
        "Distinct images: 3. Distinct groups by patient: 1.",
        "seed 7",
        "hosted_vllm/model",
        "temperature 0.3",
        "1 abstained",
        "F1 was 16.7",
        "dspy 3.",
    ):
        assert words in text
    assert re.search(r"answered on \d{4}-\d\d-\d\d", text) and "| Ethical approval and consent | 13 |" in text
    assert not re.search(rf"Doe|127\.0|{re.escape(str(workplace))}|None", text)
