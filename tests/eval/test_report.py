"""The HTML report and programs.ask, with the page in a real browser."""

import json
import time
from pathlib import Path

import pytest
from playwright.sync_api import expect

from backends.errors import UserError
from eval.files import write_lines
from eval.loaders.demo import demo_image
from eval.runs.scoring import score_run
from eval.runs.store import RunFolder
from programs.benchmark.loopback import completion
from tests.commands import answers, call, make_questions, run
from tests.fakes import Failure

MARKUP = "</script><img src=x onerror=document.title='hit'><b>bold</b>"


@pytest.fixture
def opened(browser):
    page, trouble = browser.new_page(), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on(
        "request", lambda request: request.url.startswith(("file:", "data:", "blob:")) or trouble.append(request.url)
    )
    yield lambda name: (page.goto(Path(name).absolute().as_uri()), page)[1]
    assert not trouble and page.title() == "MC-CoT report"
    page.close()


def test_scores_filters_and_steps(provider, served, opened):
    questions = make_questions(kind=MARKUP)
    logprobs = {"content": [{"token": "x", "logprob": -0.1, "bytes": None, "top_logprobs": []}]}
    provider.reply = lambda request: (
        Failure(400) if "5" in request.question else completion(f"truth{request.question[-2]}", "", logprobs=logprobs)
    )
    run(*served, *questions, "method=mccot_adaptive", "out=a")
    provider.reply = lambda request: (
        f"Answer: {'truth0' if '0' in request.question else MARKUP}" if "Findings" in request.prompt else None
    )
    run(*served, *questions, "out=b")
    assert call("eval.report", "a", "b", "out=r.html")
    page = opened("r.html")
    expect(page.locator("#scores tbody tr").first).to_contain_text("83.3")
    expect(page.locator("svg")).to_have_count(2)
    expect(page.locator("section", has_text="Specialists")).to_contain_text("100%")
    page.click("#tab-questions")
    for choice, count in (("failed", 1), ("A wrong, B right", 0), ("A right, B wrong", 4)):
        page.select_option("#filter", label=choice)
        expect(page.locator("#count")).to_have_text(f"{count} of 6 questions")
    page.fill("#search", "TRUTH3")
    expect(page.locator("#detail h2")).to_have_text("What is number 3?")
    expect(page.locator("#detail .answer").last.locator(".step")).to_have_count(9)
    expect(page.locator("#detail")).to_contain_text(MARKUP)
    assert page.locator("#detail img").evaluate("image => image.decode().then(() => image.naturalWidth)") == 32


def test_a_full_study_stays_responsive(served, opened):
    run(*served, *make_questions(1))
    model, source = answers()["q0"], RunFolder("run").manifest
    ids = [str(number) for number in range(2219)]
    for method in range(13):
        folder = RunFolder(f"m{method}")
        folder.begin(
            {},
            settings=source["settings"],
            labels={**source["labels"], "method": f"m{method}"},
            imported=False,
            question_ids=ids,
        )
        rows = (
            {
                **model,
                "id": id_,
                "image": id_[-2:],
                "question": f"Q{id_}?",
                "answer": f"truth{int(id_) % (method + 1)}",
                "steps": model["steps"][:3],
                "extra": {"type": id_[-1]},
            }
            for id_ in ids
        )
        write_lines(folder.answers.file, rows)
        score_run(folder, None)
    call("eval.report", *(f"m{method}" for method in range(13)))
    started = time.monotonic()
    page = opened("report.html")
    expect(page.locator("#scores table").first.locator("tbody tr")).to_have_count(13, timeout=30_000)
    expect(page.locator("#scores")).to_contain_text("f1 by type")
    loaded = time.monotonic()
    page.click("#tab-questions")
    page.fill("#search", "q2218?")
    expect(page.locator("#detail h2")).to_have_text("Q2218?")
    print(f"load {loaded - started:.2f} s, search {time.monotonic() - loaded:.2f} s")
    assert page.locator("*").count() < 5000


def test_ask_takes_any_text_and_writes_json_or_html(served, opened, capsys):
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
    expect(opened("a.html").locator("#detail h2")).to_have_text(question)


def test_ask_names_a_missing_image_before_any_model_is_touched(monkeypatch):
    monkeypatch.setattr("backends.local.engine.resolve_revision", None)
    with pytest.raises(UserError, match="gone.dcm does not exist"):
        call("programs.ask", "gone.dcm", "What?")
