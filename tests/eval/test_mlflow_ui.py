"""What MLflow's own UI shows of our entries, in Chromium."""

import re
import socket
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect

from backends.errors import UserError
from tests.commands import call, make_questions, run, start, write_rows
from tests.serving import PATIENCE, until
from tests.stores import TRACKED, Logged, copy_empty_store


@pytest.fixture
def entries(provider):
    """Two wordings of one prompt file on three scans with the same question. The first has a second judge."""
    copy_empty_store()
    asked = make_questions(3)
    write_rows(
        "questions.csv", [{"image": f"{n}.png", "question": "Which organ?", "answer": "liver"} for n in range(3)]
    )
    words = [*provider.plays("model", "judge"), *asked, "method=direct", "prompts=file", "prompts.path=mine.yaml"]
    provider.reply = lambda request: (
        {"judge": "2", "other": "4"}.get(request.model) or f"Scan {request.images[0].getpixel((0, 0))}"
    )
    for out, wording in (("old", "Answer tersely."), ("new", "Answer at length.")):
        Path("mine.yaml").write_text(f"direct: {wording}\n")
        assert run(*words, TRACKED, f"out={out}")
    assert call("eval.score", "old", "judge.name=hosted_vllm/other")
    return Logged().runs


@pytest.fixture
def address(entries):
    with socket.create_server(("127.0.0.1", 0)) as held:
        port = held.getsockname()[1]
        with pytest.raises(UserError, match="--port"):
            call("eval.ui", "--port", port)
    process, said = start("eval.ui", "--port", port), ""
    try:
        while not (found := re.search(r"http://\S+", said)):
            said += (line := process.stdout.readline())
            assert line, said

        def is_up():
            with socket.socket() as probe:
                return not probe.connect_ex(("127.0.0.1", port))

        until(is_up)
        assert httpx.get(found[0], timeout=PATIENCE, trust_env=False).is_success
        yield found[0]
    finally:
        process.terminate()
        process.wait()


def test_entries_judges_pairs_and_wordings_are_told_apart(entries, address, browser):
    _, new, rejudged = entries
    runs, page = address.partition("?")[0], browser.new_page(viewport={"width": 1600, "height": 900})
    page.set_default_timeout(PATIENCE * 1000)
    expect.set_options(timeout=PATIENCE * 1000)
    page.goto(address)
    wordings = [entry.data.params["wording"] for entry in entries]
    beginnings = ("earlier (judge judge", f"wording={wordings[1]}", "judge other")
    for entry, beginning, judge, wording in zip(
        entries, beginnings, ("judge", "judge", "other"), wordings, strict=True
    ):
        row = page.locator(f"[role=row][row-id='{entry.info.run_id}']")
        expect(row.get_by_role("link", name=re.compile(f"^{re.escape(beginning)}"))).to_be_in_viewport()
        for text in (f"hosted_vllm/{judge}", wording):
            expect(row.get_by_text(text, exact=True)).to_be_in_viewport()
    assert wordings[0] == wordings[2] != wordings[1]

    page.goto(f"{runs}/{rejudged.info.run_id}")
    with page.expect_popup() as opened:
        page.get_by_role("link", name="mccot.direct (v1)").click()
    expect(opened.value.get_by_text("Answer tersely.")).to_be_visible()
    opened.value.close()

    page.goto(f"{runs}/{rejudged.info.run_id}/traces")
    rows, heading = (page.get_by_role("row").filter(has_text=text) for text in ("Which organ?", "AVG"))
    expect(rows).to_have_text([re.compile(r"Scan \d+\s+4\s+\d+\s+\S+s\s")] * 3, use_inner_text=True)
    expect(heading).to_have_text(re.compile(r"grade\s+AVG\s+4\s+4\s+Tokens"), use_inner_text=True)

    page.goto(f"{runs}/{rejudged.info.run_id}/traces?compareToRunUuid={new.info.run_id}")
    expect(rows).to_have_text([re.compile(r"Scan (\d+)\s+Scan \1\s+4\s+2\s")] * 3, use_inner_text=True)
    page.close()
