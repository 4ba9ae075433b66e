"""A study in Chromium, from an untidy sheet and a zip of DICOM files to the command's figures."""

import json
import re
import shlex
import shutil
import threading
from pathlib import Path

import numpy as np
import openpyxl
from PIL import Image
from playwright.sync_api import expect

from tests.commands import call, metrics, write_rows
from tests.pages import MARKUP
from tests.scans import dicom
from tests.serving import PATIENCE, choose, drag, serving, until, visiting
from tests.studies import paint


def open_tab(page):
    page.get_by_role("tab", name="Run a study").click()
    return page


def test_a_label_sheet_and_a_zip_give_the_commands_figures(browser, provider, served, workplace):
    Path("export").mkdir()
    for n in range(12):
        values = np.full((16, 16), 200 * (n < 5), np.uint8)
        values[0, : n + 1] = 255
        dicom(values, f"export/Röntgen {n}.dcm", PatientID=f"P{n // 2}")
    paint("elsewhere.png", 0)
    rows = [f"Röntgen {n};{'1,0' if n in (0, 1, 2, 3, 5, 6) else '-1' if n == 11 else 'no'};Größe" for n in range(12)]
    lines = ["Studie März;;", "", "Aufnahme;Pleural effusion;Notiz", *rows, "gone;1;", f"{workplace}/elsewhere.png;1;"]
    Path("my sheet.csv").write_text("\r\n".join(lines), encoding="utf-16")
    provider.reply = lambda request: "Yes" if request.images and np.mean(request.images[0]) > 100 else "No"
    with serving(*served, "method=direct") as address, visiting(browser, address) as page:
        choose(open_tab(page), "sheet", "my sheet.csv")
        choose(page, "images", shutil.make_archive("export", "zip", ".", "export"))
        expect(page.locator("#study-message")).to_have_text("Choose the column that holds the image.")
        page.get_by_label("Image", exact=True).select_option("Aufnahme")
        expect(page.locator("#study-message")).to_contain_text("1 uncertain label")
        expect(page.get_by_label("Pleural effusion", exact=True)).to_be_checked()
        page.get_by_label("Uncertain labels mean").select_option("no")
        expect(page.locator("#counts")).to_contain_text(
            re.compile("12 questions on 12 exams of 6 patients.*by patient")
        )
        expect(page.locator("#unusable")).to_contain_text(re.compile("2 rows.*Row 16: .*gone.*Row 17: .*elsewhere"))
        expect(page.locator(".rows img")).to_have_count(6)
        page.get_by_role("checkbox", name="blind:").check()
        expect(page.locator("#estimate")).to_contain_text(re.compile("24 calls.*Time: about .*second", re.S))
        assert not provider.requests and not re.search(r"dataset\.|studies/", page.inner_text("#study"))
        page.get_by_role("button", name="Start", exact=True).click()
        scores = page.frame_locator("[title=Report]").locator("#scores tbody tr")
        expect(scores.first).to_contain_text(re.compile(r"direct75\.0"))
        expect(scores.nth(1)).to_contain_text(re.compile(r"blind50\.0"))
        expect(page.frame_locator("[title='Diagnostic tables']").locator("body")).to_contain_text("0.667 (")
        with page.expect_download() as download:
            page.get_by_role("link", name="Answers of direct").click()
        download.value.save_as("answers.xlsx")
        commands = [shlex.split(line)[1:] for line in page.inner_text("#command").splitlines()]
    # Without the image, the twelve calls are one.
    assert openpyxl.load_workbook("answers.xlsx").active.max_row == 13 and len(provider.requests) == 13
    assert [words[0] for words in commands] == ["run", "run", "report", "diagnostic"]
    assert call("programs.run", *commands[0][1:]) and len(provider.requests) == 13
    assert call("programs.run", *commands[0][1:], "out=anew", "cache=false")
    assert metrics("anew")["closed_accuracy"] == metrics(commands[2][1])["closed_accuracy"] == 75
    assert Path("studies").stat().st_mode & 0o777 == 0o700


def test_doubtful_columns_are_confirmed_and_other_images_get_other_answers(browser, provider, served):
    rows = [{"image": f"{n}.png", "lateral": f"{3 - n}.png", "question": "Bright?", "answer": "yes"} for n in range(4)]
    write_rows("q.csv", [row | {"Sex [m,f]": "MF"[n % 2]} for n, row in enumerate(rows)])
    provider.reply = lambda request: "Yes" if np.mean(request.images[0]) > 100 else "No"
    with serving(*served, "method=direct") as address, visiting(browser, address) as page:
        choose(open_tab(page), "sheet", "q.csv")
        report = page.frame_locator("[title=Report]").locator("#scores")
        for shade, score in ((0, "direct0.0"), (200, "direct100.0")):
            for n in range(4):
                Image.new("L", (8, 8), shade + n).save(f"{n}.png")
            choose(page, "images", *(f"{n}.png" for n in range(4)))
            if not shade:
                page.get_by_role("button", name="These columns are right").click()
                expect(page.locator("#counts")).to_be_visible()
                page.get_by_label("Subgroups by").select_option("Sex [m,f]")
            page.get_by_role("button", name="Start", exact=True).click()
            expect(report).to_contain_text(re.compile(f"{score}.*by Sex"))
        expect(page.frame_locator("[title='Diagnostic tables']").locator("body")).to_contain_text("Sex (m f) M")
    assert [len(request.images) for request in provider.requests] == [1] * 8


def test_a_study_outlasts_its_window_a_stop_and_the_server_and_is_audited(browser, provider, served):
    for n in range(6):
        paint(f"scans/{n}.png", n)
    heading = "${oc.env:HOME} <b>Q</b>"
    write_rows("q.csv", [{"image": f"{n}.png", heading: f"{MARKUP} {n}?", "answer": "liver"} for n in range(6)])
    may_reply, words = threading.Event(), [*served, "method=direct", "concurrency=1"]
    provider.reply = lambda request: (len(provider.requests) < 3 or may_reply.wait(PATIENCE)) and "Liver"
    with serving(*words) as address:
        with visiting(browser, address) as page:
            drag(open_tab(page), "images", "scans")
            expect(page.locator("#image-count")).to_have_text("6 files")
            choose(page, "sheet", "q.csv")
            page.locator("#study").get_by_label("Question", exact=True).select_option(heading)
            expect(page.locator(".rows")).to_contain_text(MARKUP)
            page.get_by_label("Sample size").fill("5")
            page.keyboard.press("Tab")
            expect(page.locator("#estimate")).to_contain_text("5 questions for each method")
            page.get_by_role("button", name="Start", exact=True).click()
            until(lambda: page.wait_for_timeout(20) or len(provider.requests) == 3)
        with visiting(browser, address, 390) as page:
            expect(open_tab(page).locator("#progress")).to_contain_text("direct: 2 of 5 asked")
            page.get_by_role("button", name="Stop the study").click()
            expect(page.locator("#progress")).to_contain_text("Stopping")
            may_reply.set()
            expect(page.locator("#progress")).to_contain_text("The study is stopped")
    assert len(provider.requests) == 3
    with serving(*words) as address, visiting(browser, address) as page:
        open_tab(page).get_by_role("button", name="Go on").click()
        expect(page.frame_locator("[title=Report]").locator("#scores")).to_contain_text("5 questions")
        assert len(provider.requests) == 5
        page.get_by_label("Audit:").check()
        page.get_by_role("button", name="Start", exact=True).click()
        expect(page.frame_locator("[title=Audit]").locator("body")).to_contain_text("direct")
        (study,) = Path("studies").iterdir()
        assert json.loads(next(Path("runs").glob("*/audit.json")).read_text())
        page.on("dialog", lambda dialog: dialog.accept())
        page.get_by_role("button", name="Delete this study").click()
        expect(page.locator("#understanding")).to_be_hidden()
    assert not study.exists() and Path("scans/0.png").exists() and not list(Path("runs").rglob("*.json*"))
