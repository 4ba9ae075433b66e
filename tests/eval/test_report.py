"""The HTML report, in a real browser."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

from backends.errors import UserError
from backends.imaging.images import load_scan
from eval.files import write_lines
from eval.runs.store import RunFolder
from programs.benchmark.loopback import completion
from tests.commands import answers, call, make_questions, run, write_rows
from tests.fakes import Failure
from tests.pages import MARKUP, WIDTHS, contents, viewing
from tests.scans import nifti
from tests.studies import paint, questions, scored, settings, step

expect.set_options(timeout=30_000)


def test_scores_filters_and_steps(provider, served, browser):
    asked = make_questions(kind=MARKUP)
    logprobs = {"content": [{"token": "x", "logprob": -0.1, "bytes": None, "top_logprobs": []}]}
    provider.reply = lambda request: (
        Failure(400) if "5" in request.question else completion(f"truth{request.question[-2]}", "", logprobs=logprobs)
    )
    run(*served, *asked, "method=mccot_adaptive", "out=a")
    provider.reply = lambda request: (
        f"Answer: {'truth0' if '0' in request.question else MARKUP}" if "Findings" in request.prompt else None
    )
    run(*served, *asked, "out=b")
    assert call("eval.report", "b", "a", "out=r.html")
    with viewing(browser, "r.html") as page:
        expect(page.locator("#scores tbody tr").nth(1)).to_contain_text("83.3")
        expect(page.locator("section", has_text="Specialists")).to_contain_text("100%")
        expect(page.get_by_alt_text("Accuracy against the share answered")).to_be_visible()
        page.click("#tab-questions")
        for choice, count in (("failed", 1), ("A right, B wrong", 0), ("A wrong, B right", 4)):
            page.select_option("#filter", label=choice)
            expect(page.locator("#count")).to_have_text(f"{count} of 6 questions")
        page.select_option("#filter", "failed")
        expect(page.locator("#detail")).to_contain_text("The model did not answer.")
        assert "litellm" not in page.inner_text("#detail") and "litellm" in page.inner_html("#detail")
        page.select_option("#filter", "all")
        page.fill("#search", "TRUTH3")
        expect(page.locator("#detail h2")).to_have_text("What is number 3?")
        expect(page.locator("#detail .answer").first.locator(".step")).to_have_count(9)
        expect(page.locator("#detail")).to_contain_text(MARKUP)
        assert page.locator("#detail img").evaluate("image => image.decode().then(() => image.naturalWidth)") == 32


@pytest.fixture
def study():
    asked = questions(
        60,
        12,
        reference=lambda n: None if n >= 57 else f"truth{n}",
        context=lambda n: "A smoker, 咳嗽三周" if n == 7 else "",
        extra=lambda n: {"site": "east" if n < 6 else "west"},
    )
    long = [step(reply="A structure.\n" * 12) for _ in range(9)]
    results = {n: {"steps": long} for n in range(60)} | {
        1: {"error": "refusal: the model declined to answer", "answer": ""},
        2: {"answer": "I'm sorry, but I cannot help with that."},
        3: {"error": "error: 500", "answer": ""},
        9: {"steps": [step(reply="Seen on CT.")]},
    }
    runs = scored("plain", asked, 10, grades={}), scored("better", asked, 30, grades={})
    best = scored("best", asked, range(4, 44), grades={4: None, 5: None}, results=results)
    call("eval.report", *runs, best, "share=site")


@pytest.mark.parametrize("size", WIDTHS)
def test_a_question_is_found_read_and_sent(study, browser, size):
    with viewing(browser, "report.html", size) as page:
        page.select_option("#baseline", "better")
        best = page.locator("#scores tbody tr").nth(2)
        expect(best).to_contain_text("66.7 to 70.2some are unjudged")
        expect(page.locator("tr", has_text="east (6)").locator("td").last).to_contain_text("0.0 to 33.3")
        counts = page.locator("section", has_text="✓ is a grade of 3 or 4").locator("tbody tr").last.locator("td")
        expect(counts).to_contain_text(["best", "60", "38", "14", "0", "0", "2", "2", "2", "3"])
        counts.nth(6).locator("a").click()
        expect(page.locator("#count")).to_have_text("2 of 60 questions")
        expect(page.locator("#detail summary").filter(has_text="best:")).to_contain_text("refused")
        statuses = (("unjudged", 2), ("failed", 2), ("no reference", 3), ("all", 60))
        for status, count in statuses if size == "desk" else statuses[-1:]:
            page.select_option("#filter", status)
            expect(page.locator("#count")).to_have_text(f"{count} of 60 questions")
        searches = (("咳嗽", 1), ("truth1 (", 0), ('"number 1"', 1), ("smoke", 0), ("ct", 1), ("", 60))
        for words, found in searches if size == "desk" else searches[-2:]:
            page.fill("#search", words)
            expect(page.locator("#count")).to_have_text(f"{found} of 60 questions")
        page.click("#list [data-index='30']")
        expect(page.locator("#detail")).to_contain_text("Id q30")
        place = page.locator("#list").evaluate("list => list.scrollTop")
        page.keyboard.press("ArrowLeft")
        expect(page.locator("#detail h2")).to_have_text("What is number 29?")
        assert place > 0 and abs(page.locator("#list").evaluate("list => list.scrollTop") - place) < 100
        page.locator(".step").last.scroll_into_view_if_needed()
        for part in ("#detail img", "#detail h2"):
            expect(page.locator(part)).to_be_in_viewport(ratio=0.95)
        width = page.locator("#detail img").bounding_box()["width"]
        page.click("#detail img")
        page.click("[aria-label='Zoom in']")
        assert 350 < width < page.locator("#zoom img").bounding_box()["width"] / 1.4
        page.go_back()
        expect(page.locator("#zoom")).to_be_hidden()
        expect(page.locator("#detail h2")).to_have_text("What is number 29?")
        page.reload()
        expect(page.locator("#detail h2")).to_have_text("What is number 29?")
        page.go_back()
        expect(page.locator("#detail h2")).to_have_text("What is number 30?")
        page.goto(page.url.replace("q30", "q49"))
        expect(page.locator("#detail h2")).to_have_text("What is number 49?")
        page.keyboard.press("ArrowDown")
        expect(page.locator("#list [aria-pressed=true]")).to_contain_text("q50")
        page.click("#tab-scores")
        expect(page.locator("#baseline")).to_have_value("better")


def test_what_was_searched_for_or_counted_is_what_unfolds(browser):
    steps = [*[step(reply="A structure.\n" * 12)] * 8, step(reply="A small granuloma <b>.")]
    asked = questions(4)
    call("eval.report", scored("first", asked, 1, results={2: {"steps": steps}}), scored("last", asked, 4))
    with viewing(browser, "report.html") as page:
        page.locator("#scores a[href*='A+wrong']").first.click()
        expect(page.locator(".answer[open] > summary")).to_contain_text(["first:"])
        page.select_option("#filter", "all")
        expect(page.locator(".answer[open] > summary")).to_contain_text(["last:"])
        page.fill("#search", "Granuloma")
        expect(page.locator(".step mark")).to_have_text("granuloma")
        expect(page.locator("mark")).to_be_in_viewport()
        page.click("#detail img")
        page.keyboard.press("Escape")
        page.wait_for_function("() => !history.state?.zoom")
        page.go_back()
        expect(page.locator("#count")).to_have_text("4 of 4 questions")


def test_each_run_shows_the_slices_that_it_chose_and_unjudged_scores_are_bounded(browser):
    asked = [replace(own, image="head.nii.gz", path=str(Path(nifti()).absolute())) for own in questions(4)]
    details, grades = load_scan("head.nii.gz").details, {"first": {}, "last": {0: None, 1: None}}
    for name, slab in (("first", [1, 3]), ("last", [7, 12])):
        scan = details | {"slabs": [slab], "slices": slab[:1], "share": 1.0}
        scored(name, asked, 4, grades=grades[name], results=dict.fromkeys(range(4), {"scan": scan}))
    call("eval.report", "first", "last")
    with viewing(browser, "report.html") as page:
        expect(page.locator("#scores tbody tr").nth(1)).to_contain_text("50.0 to 100.0some are unjudged")
        page.click("#tab-questions")
        expect(page.locator(".picture")).to_have_text(["slices 1–3", "slices 7–12"])
        expect(page.locator(".places i").last).to_have_attribute("style", re.compile("left:50%.*width:50%"))
        expect(page.locator("#detail")).to_contain_text("100% looked at")
        assert len(set(page.locator(".picture img").evaluate_all("all => all.map(own => own.src)"))) == 2


def test_a_label_sheet_has_its_measures_and_three_curves(provider, served, browser):
    for n in range(8):
        paint(f"{n}.png", n)
    write_rows("labels.csv", [{"image": f"{n}.png", "effusion": n % 2} for n in range(8)])

    def reply(request):
        yes = (np.asarray(request.images[0]).flat[0] + 1) / 258
        top = [{"token": word, "logprob": np.log(own), "bytes": None} for word, own in (("Yes", yes), ("No", 1 - yes))]
        said = max(top, key=lambda own: own["logprob"])
        return completion(said["token"], "", logprobs={"content": [said | {"top_logprobs": top}]})

    provider.reply = reply
    assert run(*served, "dataset=labels", "dataset.path=labels.csv", "method=direct") and call("eval.report", "run")
    with viewing(browser, "report.html") as page:
        expect(page.locator("#scores table").first.locator("th")).to_contain_text(
            ["Closed accuracy", "Sensitivity", "Specificity"]
        )
        for title in ("ROC", "Calibration", "Accuracy against the share answered"):
            assert page.get_by_alt_text(title).evaluate("image => image.decode().then(() => image.naturalWidth)")


def test_options_several_images_repeats_and_cited_cases(browser):
    paint("pair.tif", 77)
    asked = questions(
        6,
        options=lambda n: {"A": "none", "B": f"truth{n}"},
        more_images=("pair.tif",),
        more_paths=(str(Path("pair.tif").absolute()),),
    )
    case = {
        "id": "c7",
        "image": "5.png",
        "path": asked[5].path,
        "question": "Solved?",
        "answer": "Liver",
        "nearness": 1.5,
    }
    cited = {"results": {0: {"cases": [case]}}, "labels": {"method": "vote", "cases": "archive"}}
    runs = [scored(f"vote{n}", asked, 2 + 2 * n, identity={"repeat": n}, **cited) for n in (0, 1)]
    turned = [replace(own, options={"A": own.reference, "B": "none"}) for own in asked]
    call("eval.report", scored("control", turned, 6, labels={"shuffled": True}), *runs)
    with viewing(browser, "report.html") as page:
        expect(page.locator("#scores th").nth(1)).to_have_text("Choice accuracy (chance 50.0)")
        expect(page.locator("#scores table").first.locator("tbody tr")).to_have_text(
            [re.compile(r"control \(shuffled options\)100\.0"), re.compile(r"vote \(not zero-shot\)50\.0.*n=6 × 2")]
        )
        page.click("#tab-questions")
        expect(page.locator(".pinned .picture")).to_have_text(["image 1", "image 2"])
        expect(page.locator(".case")).to_contain_text("A. none\nB. truth0")
        expect(page.locator(".answer").first).to_contain_text("Options as given: A. truth0")
        expect(page.locator(".case .cited").first).to_contain_text("Solved? Liver")
        expect(page.locator(".case .cited img")).to_have_count(2)
        expect(page.locator("#notes")).to_contain_text("not zero-shot")


def test_moved_images_are_reported_and_found_by_their_content(caplog):
    scored("a", questions(6, 3))
    shutil.move("scans", Path("new", "deep").mkdir(parents=True) or "new/deep/er")
    paint("new/0.png", 99)
    Path("new/deep/er/2.png").unlink()
    for words, kept, warning in ((["images=false"], 0, ""), ([], 0, "3 of 3 images"), (["images=new"], 2, "1 of 3")):
        caplog.clear()
        assert call("eval.report", "a", *words)
        assert Path("report.html").read_text(encoding="utf-8").count('id="image-') == kept
        assert warning in caplog.text and ("images=FOLDER" in caplog.text) == bool(warning)
    with pytest.raises(UserError, match="'old' is no folder"):
        call("eval.report", "a", "images=old")


def test_only_what_is_shared_of_own_data_is_in_the_page(workplace):
    paint("Smith/Jane.png", 1)
    private = {"image": "Jane.png", "path": str(workplace / "Smith/Jane.png"), "cluster": "MRN77"}
    extra = {"extra": lambda n: {"Patient Name": f"Doe{n % 2}", "site": f"ward{n % 2}"}, "id": lambda n: f"Jane-{n}"}
    asked = questions(4, **extra, **private)
    case = {"id": "c", **private, "question": "Solved?", "answer": "x", "nearness": 1}
    results = {0: {"error": f"The image {private['path']} cannot be read"}, 1: {"cases": [case]}}
    scan = load_scan(private["path"]).details | {"series": "2 (Jane's head)"}
    results[2] = {"outputs": {"rounds_used": 17, "read": "Smith/notes.txt"}, "scan": scan, "files": {"Smith/a": "0"}}
    stored, labels = settings() | {"prompts": {"path": "Smith/p.json"}}, {"method": "m", "dataset": "Smith_cohort"}
    scored("Smith/Jane", asked, labels=labels, results=results, settings=stored)
    scored("b", asked, labels=labels, settings=stored | {"share": ["site"]})
    scored("public", asked, labels=labels, settings=stored | {"dataset": {"name": "slake"}})

    def shown(*words):
        call("eval.report", *words)
        page = contents("report.html")
        assert workplace.name not in page
        return [word for word in ("Jane", "Smith", "Doe", "MRN77", "ward1") if word in page]

    assert shown("Smith/Jane", "images=false") == [] and shown("Smith/Jane", "b") == ["ward1"]
    assert shown("Smith/Jane", "share=outputs") == ["Smith"] and "rounds_used" in contents("report.html")
    assert shown("b", "share=[patient name]") == ["Doe", "ward1"]
    assert shown("b", "share=image") == ["Jane", "Smith", "ward1"]
    assert shown("public") == ["Jane", "Smith", "Doe", "ward1"]
    with pytest.raises(UserError, match="share names patient, which is no further column"):
        call("eval.report", "b", "share=patient")


def test_a_study_of_many_runs_stays_light(browser):
    source = RunFolder(scored("one", questions(1), 1))
    result, score, ids = answers("one")["q0"], source.scores_by_id()["q0"], [str(number) for number in range(200)]
    for method in range(13):
        folder = RunFolder(shutil.copytree("one", f"m{method}"))
        folder.update(question_ids=ids, labels={**source.manifest["labels"], "method": f"m{method}"})
        write_lines(
            folder.answers.file,
            (
                {**result, "id": id_, "image": id_[-2:], "question": f"Q{id_}?", "extra": {"type": id_[-1]}}
                for id_ in ids
            ),
        )
        write_lines(
            folder.scores.file, ({**score, "id": id_, "f1": 100 * (int(id_) % (method + 1) == 0)} for id_ in ids)
        )
        write_lines(folder.path / "metrics.json", [{**source.metrics, "n": len(ids)}])
    call("eval.report", *(f"m{method}" for method in range(13)), "share=type")
    with viewing(browser, "report.html") as page:
        expect(page.locator("#scores table").first.locator("tbody tr")).to_have_count(13)
        expect(page.locator("#scores")).to_contain_text("F1 by type")
        page.click("#tab-questions")
        page.fill("#search", "q199?")
        expect(page.locator("#detail h2")).to_have_text("Q199?")
        assert page.locator("*").count() < 5000


def test_a_large_study_lists_a_stated_sample_beside_whole_scores(browser):
    scored("large", questions(60), 15, results={47: {"error": "broken", "answer": ""}})
    call("eval.report", "large", "questions=25")
    with viewing(browser, "report.html") as page:
        expect(page.locator("#notes")).to_contain_text("a sample of 25 of the 60 questions, with 1 that failed")
        expect(page.locator("#scores")).to_contain_text("60 questions.")
        expect(page.locator("#scores table").first).to_contain_text("25.0")
        page.click("#tab-questions")
        page.fill("#search", "47?")
        expect(page.locator("#count")).to_contain_text("1 of 25 questions")
