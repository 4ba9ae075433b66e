"""programs.ask and its page, in a real browser."""

import json
from pathlib import Path

import nibabel
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from backends.errors import UserError
from backends.imaging.images import load_scan
from eval.loaders.demo import demo_image
from eval.page.answers import write_answers
from eval.questions import Question
from eval.runs.runner import blank_result
from tests.commands import call
from tests.pages import MARKUP, WIDTHS, viewing
from tests.studies import settings, step


def test_ask_takes_any_text_and_writes_json_or_html(served, browser, capsys):
    question, history = "Où, and how large (in cm)? ${x}=1 'a' 多大", "Age=61, smoker (20 years)"
    words = [demo_image("CT_small.dcm"), question, *served, f"context={history}", "image.window=bone"]
    assert call("programs.ask", *words, "out=a.json") and call("programs.ask", *words, "out=a.html")
    output = capsys.readouterr().out
    assert output.index("caption [") < output.index("observe (anatomy) [") < output.index("\nAnswer: ")
    record = json.loads(Path("a.json").read_text())
    assert (record["question"], record["context"], record["scan"]["window"]) == (
        question,
        history,
        "centre 400, width 1800",
    )
    with viewing(browser, "a.html") as page:
        expect(page.locator("#detail h2")).to_have_text(question)
        expect(page.locator("#detail")).to_contain_text("window: centre 400, width 1800")


def test_ask_names_a_missing_image_before_any_model_is_touched(monkeypatch):
    monkeypatch.setattr("backends.roles.Models.open", None)
    with pytest.raises(UserError, match="gone.dcm does not exist"):
        call("programs.ask", "gone.dcm", "What?")


def answered(path, **fields):
    question = Question("1", path, path, "What is it?", context="A long history.\n" * 30)
    return {**blank_result(question), "scan": load_scan(path).details, "answer": MARKUP, **fields}


@pytest.mark.parametrize("size", WIDTHS)
def test_the_page_leads_with_the_slices_and_the_answers(browser, size):
    nibabel.save(nibabel.Nifti1Image(np.random.default_rng(0).random((20, 20, 12), np.float32), np.eye(4)), "head.nii")
    results = [answered("head.nii", steps=[step()] * 9), answered("head.nii", error="refusal: no", steps=[step()])]
    scan = load_scan("head.nii")
    write_answers(results, [settings(), settings() | {"choices": {"method": "direct"}}], Path("a.html"))
    with viewing(browser, "a.html", size) as page:
        expect(page.locator(".picture")).to_have_text([f"slice {number}" for number in scan.details["slices"]])
        expect(page.locator(".verdict")).to_contain_text([MARKUP, "direct refused"])
        for part in (".picture", "#detail h2", ".verdict >> nth=0", ".verdict >> nth=1"):
            expect(page.locator(part).first).to_be_in_viewport(ratio=0.95)


def test_an_unseen_jpeg_is_not_called_shown_and_has_no_window(browser):
    Image.new("RGB", (30, 30), "red").save("skin.jpg")
    write_answers([answered("skin.jpg", steps=[step("blind", "llm")])], [settings()], Path("a.html"))
    with viewing(browser, "a.html") as page:
        expect(page.locator("#detail")).to_contain_text("No model saw the image")
        markup = page.locator("#detail").inner_html().lower()
        assert "<img" in markup and not [
            word for word in ("shown", "window", "frame") if f"{word} " in markup or f"{word}:" in markup
        ]
