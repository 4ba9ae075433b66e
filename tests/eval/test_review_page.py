"""The page for blind grading, in a real browser."""

import csv
import json
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

from eval.loaders.controls import swap_images
from eval.settings import CONF
from tests.commands import call
from tests.pages import contents, viewing
from tests.reviews import items_of, runs_to_review
from tests.studies import questions, scored

runs = pytest.fixture(runs_to_review, name="runs")


def test_the_page_gives_nothing_away(runs, workplace):
    call("eval.review", *runs)
    page, source = Path("review.html").read_bytes(), contents("review.html").lower()
    methods = [file.stem for file in (CONF / "method").iterdir()]
    hints = (*methods, "mc-cot", "eye", "judge", "arbiter", "verdict", "doe", ".png", workplace.name)
    assert not [word for word in hints if re.search(rf"{re.escape(word)}(?!s\b)", source)]
    items = items_of()
    assert len(items) == 5 + 2 * 10 + 3 + 2 and {frozenset(own) for own in items} == {frozenset(items[0])}
    assert [own["question"] for own in items] != sorted(own["question"] for own in items)
    call("eval.review", *runs[::-1])
    assert Path("review.html").read_bytes() == page
    call("eval.review", *runs, "seed=1", "limit=4")
    assert len({own["question"] for own in items_of()}) == 4
    control = scored("control", swap_images(questions(20, 20), 0), labels={"swapped": True})
    call("eval.review", control, "mccot")
    assert len({(own["question"], str(own["images"])) for own in items_of()}) == 20


def test_a_colleague_grades_and_the_methods_are_found_again(runs, browser, capsys):
    call("eval.review", *runs, "out=study/review.html")
    shutil.move("study/review.html", "sent.html")
    items = items_of("sent.html")
    with viewing(browser, "sent.html", "phone") as page:
        for part in ("#images img", "#answer", "#scale"):
            expect(page.locator(part)).to_be_in_viewport(ratio=0.95)
        page.fill("#grader", "Dr. Öz")
        page.click("#images img")
        page.keyboard.press("3")
        page.click("[aria-label=Close]")
        page.check("#disputed")
        page.locator("#comment").press_sequentially('=1+2; "odd"\n')
        expect(page.locator("#progress")).to_have_text("0 of 30 graded")
        for number, item in enumerate(items):
            grade = "4" if item["reference"] in item["answer"].lower() else "1"
            page.click(f"[data-grade='{grade}']") if number < 2 else page.keyboard.press(grade)
            if number == 0:
                page.reload()
                page.click("#previous")
                expect(page.locator("#comment")).to_have_value('=1+2; "odd"')
                expect(page.locator("#scale [aria-pressed=true]")).to_contain_text(grade)
                page.keyboard.press("ArrowRight")
        expect(page.locator("#message")).to_contain_text("All answers are graded")
        with page.expect_download() as download:
            page.click("#save")
        download.value.save_as("inbox/grades (1).csv")
    text = Path("inbox/grades (1).csv").read_text(encoding="utf-8-sig")
    assert not re.search("direct|mccot", text) and not any(
        cell[:1] == "=" for row in csv.reader(text.splitlines()) for cell in row
    )
    assert call("eval.calibrate", "grades=inbox/grades (1).csv", "out=found.json")
    result, output = json.loads(Path("found.json").read_text()), capsys.readouterr().out
    assert [(row["label"], row["graders"]["value"], row["judge"]["value"]) for row in result["methods"]] == [
        ("direct", 25, 25),
        ("mccot", 75, 70),
    ]
    (pair,) = result["agreement"]
    assert (pair["other"], pair["n"]) == ("Dr. Öz", 30) and pair["kappa_low"] < pair["kappa"] == pytest.approx(14 / 15)
    assert (result["disagreements"][0]["answer"], result["disagreements"][0]["methods"]) == ("truth14", ["mccot"])
    assert result["disagreements"][-1]["comments"] == {"Dr. Öz": '=1+2; "odd"'} and "+50.0 [" in output


def test_a_double_click_or_space_after_a_click_is_one_grade(runs, browser):
    call("eval.review", *runs, "images=false")
    with viewing(browser, "review.html") as page:
        page.dblclick("[data-grade='4']")
        for key in ("Space", "Enter"):
            page.wait_for_timeout(450)
            page.keyboard.press(key)
        expect(page.locator("#progress")).to_have_text("1 of 30 graded")
        page.click("[data-grade='3']")
        expect(page.locator("#progress")).to_have_text("2 of 30 graded")
