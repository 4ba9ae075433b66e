"""The tab for asking, in Chromium, and the server's guards."""

import re
import shutil
import signal
import socket
import threading
import zipfile
from pathlib import Path

import httpx
import nibabel
import numpy as np
import pytest
from filelock import FileLock
from PIL import Image
from playwright.sync_api import expect

from backends.errors import UserError
from backends.imaging.images import View, render_slices
from eval.page.messages import failure_in_words, in_words
from programs.benchmark.loopback import completion
from tests.commands import call, finish, start
from tests.fakes import Failure
from tests.pages import MARKUP
from tests.scans import CORONAL, GREEN, body, ct, dicom, glass, holds, nifti, series, slide
from tests.serving import OWN_PAGE, PATIENCE, choose, drag, serving, until, visiting


@pytest.fixture
def page(browser, served):
    with serving(*served) as address, visiting(browser, address) as page:
        yield page


def ask(page, question, method="direct", other=""):
    page.get_by_label("Question").fill(question)
    page.select_option("#method", method)
    page.select_option("#other", other)
    page.get_by_role("button", name="Ask", exact=True).click()


def kept():
    return {file.name for file in Path("scratch").rglob("*") if file.is_file()}


def test_two_methods_answer_stage_by_stage_through_a_dropped_connection_and_are_saved(page, provider):
    expect(page.locator("#header")).to_contain_text(re.compile("not for diagnosis.*no text or image is sent", re.S))
    may_go_on = threading.Event()
    provider.reply = lambda request: (
        may_go_on.wait(PATIENCE) and f"Rationale: None.\nAnswer: {MARKUP}" if "Findings" in request.prompt else None
    )
    page.get_by_label("History").fill("Smoker, 61")
    ask(page, "Which organ? <b>", "mccot", "direct")
    mccot, direct = page.locator(".attempt").nth(0), page.locator(".attempt").nth(1)
    mccot.locator(".step summary").first.click()
    expect(mccot.locator(".working")).to_be_visible()
    page.context.set_offline(True)
    expect(page.locator("#offline")).to_be_visible()
    may_go_on.set()
    page.context.set_offline(False)
    expect(mccot.locator(".answer")).to_have_text(MARKUP)
    expect(page.locator("#offline")).to_be_hidden()
    expect(mccot.locator(".step details pre").first).to_be_visible()
    assert mccot.bounding_box()["y"] == direct.bounding_box()["y"] and page.locator(".asked b").count() == 0
    with page.expect_download() as download:
        page.get_by_role("button", name="Save as a page").click()
    download.value.save_as("answer.html")
    (saved := page.context.new_page()).goto(Path("answer.html").absolute().as_uri())
    for text in ("Which organ? <b>", MARKUP, "Smoker, 61", "direct", "not for diagnosis"):
        expect(saved.locator("body")).to_contain_text(text)
    assert saved.locator("img").first.evaluate("image => image.naturalWidth")


def test_a_dragged_folder_is_scrolled_and_the_model_gets_the_pinned_slice(browser, served, provider):
    series("study/a", SeriesDescription="Head")
    series("study/b", CORONAL, number=7)
    Image.new("L", (8, 8)).save("study/photo.png")
    with serving(*served) as address, visiting(browser, address, 390) as page:
        drag(page, "files", "study")
        expect(page.locator("#preview")).to_contain_text(re.compile("22 DICOM files.*Left out: photo.png"))
        page.get_by_label("Series").select_option("7")
        expect(page.locator("#slider")).to_have_attribute("max", "10")
        page.get_by_label("Window").fill("bone")
        page.keyboard.press("Enter")
        expect(page.locator("#preview")).to_contain_text("centre 400")
        for number in ("4", "99"):
            page.get_by_label("Slice", exact=True).fill(number)
            page.keyboard.press("Enter")
        expect(page.locator("#preview")).to_contain_text("This scan has slices 1 to 10. Number 4 is on show.")
        page.locator("#preview img").hover()
        page.mouse.wheel(0, -100)
        expect(page.locator("#slider")).to_have_value("3")
        page.get_by_role("button", name="Pin this slice").click()
        expect(page.locator("#pins")).to_contain_text("3 ✕")
        provider.reply = lambda request: "Bone"
        ask(page, "What is it?")
        expect(page.locator(".attempt")).to_contain_text(re.compile("Bone.*coronal slice 3 of 10"))
        expect(page.locator(".places i")).to_have_attribute("style", re.compile("left:20%.*width:10%"))
        (request,) = provider.requests
        assert np.array_equal(request.images, render_slices("study/b", View("bone", 3))[0])
        assert "Secret" not in page.content()


def test_a_long_series_a_slide_and_a_film_show_what_the_answer_rested_on(page, provider):
    def sees(request):
        pictures = [np.asarray(own.convert("RGB")) for own in request.images]
        return "Yes" if any(holds(own, GREEN) or (own.min(axis=2) > 250).any() for own in pictures) else "No"

    provider.reply, attempt = sees, page.locator(".attempt")
    choose(page, "files", ct(body(100, lesion=73)))
    expect(page.locator("#pins")).to_contain_text("looks through all slices")
    ask(page, "Is there a lesion?")
    expect(attempt.locator(".answer")).to_have_text("Yes")
    expect(attempt.locator(".picture").filter(has_text="slices 71–75")).to_be_visible()
    expect(attempt.locator(".step")).to_contain_text(["one by one: 20.", "Direct answer"])
    assert attempt.locator(".step").count() == 2
    choose(page, "files", slide(glass(3072, 2048, patch=(900, 1700))))
    expect(page.locator("#preview")).to_contain_text("svs.tif")
    expect(page.get_by_label("Window")).to_be_hidden()
    ask(page, "Is there a green patch?")
    expect(attempt.locator(".answer")).to_have_text("Yes")
    whole, closest = (attempt.locator(part).last.bounding_box() for part in (".places img", ".places i"))
    for axis, size, patch in (("x", "width", 920 / 3072), ("y", "height", 1720 / 2048)):
        assert closest[axis] < whole[axis] + patch * whole[size] < closest[axis] + closest[size]
    assert closest["width"] < whole["width"] / 3
    choose(page, "files", dicom(np.zeros((3, 16, 16), np.uint8), "echo.dcm", Modality="US", FrameTime=40))
    expect(page.get_by_role("button", name="Pin this frame")).to_be_visible()
    nibabel.save(nibabel.Nifti1Image(np.random.default_rng(0).random((8, 8, 4, 2), np.float32), np.eye(4)), "two.nii")
    choose(page, "files", "two.nii")
    expect(page.locator("#series option")).to_have_text(["Volume 1", "Volume 2"])
    expect(page.locator("#slider")).to_have_attribute("max", "4")


def test_an_answer_and_a_history_never_stand_beside_another_scan(page, provider):
    held, may_reply = [], threading.Event()
    series("first")
    choose(page, "files", shutil.make_archive("first", "zip", "first"))
    expect(page.locator("#preview")).to_contain_text("12 DICOM files")
    page.get_by_label("History").fill("First patient")
    ask(page, "What?")
    expect(page.locator(".answer")).to_be_visible()
    expect(page.locator(".attempt")).to_contain_text("100% looked at")
    assert page.locator(".attempt .picture").count() == page.locator(".places i").count() > 0
    provider.reply = lambda request: may_reply.wait(PATIENCE) and "Of the first"
    ask(page, "And?")
    page.route("**/uploads/*/*", lambda route: held.append(route))
    choose(page, "files", nifti())
    expect(page.locator("#preview progress")).to_be_visible()
    may_reply.set()
    page.get_by_label("Question").press("Enter")
    for button in ("Ask", "Save as a page"):
        expect(page.get_by_role("button", name=button, exact=True)).to_be_disabled()
    until(lambda: page.wait_for_timeout(20) or held)
    held[0].continue_()
    expect(page.locator("#preview")).to_contain_text("head.nii.gz")
    expect(page.get_by_role("button", name="Ask", exact=True)).to_be_enabled()
    assert (page.inner_text("#answers"), page.input_value("#history"), kept()) == ("", "", {"head.nii.gz"})
    page.goto("about:blank")
    until(lambda: not kept())


def test_stop_frees_the_page_at_once_and_each_failure_is_in_plain_words(page, provider):
    may_reply, submit = threading.Event(), page.get_by_role("button", name="Ask", exact=True)
    provider.reply = lambda request: Failure(503) if len(provider.requests) == 1 else may_reply.wait(PATIENCE) and None
    ask(page, "Which bone?", "mccot")
    expect(page.locator(".working")).to_have_text("The model did not reply to try 1. Trying again…")
    with page.expect_response("**/question/*"):
        page.get_by_role("button", name="Stop", exact=True).click()
    expect(submit).to_be_enabled()
    expect(page.locator(".attempt .problem")).to_have_text("It was stopped.")
    may_reply.set()
    ask(page, " ")
    expect(page.locator("#message")).to_have_text("The question is empty.")
    assert len(provider.requests) == 2
    for failure, words in ((Failure(400), "did not answer"), (Failure(401, "No such key"), "does not accept")):
        provider.reply = lambda request, failure=failure: failure
        ask(page, "What?")
        expect(page.locator(".attempt .problem")).to_contain_text(words)
        assert "litellm" not in page.content()
    page.get_by_label("Window").fill("soft")
    page.keyboard.press("Enter")
    expect(page.locator("#preview .problem")).to_contain_text("The window")
    page.get_by_label("Window").fill("")
    Path("notes.png").write_text("no image")
    choose(page, "files", "notes.png")
    expect(page.locator("#preview")).to_contain_text("The image notes.png cannot be read")
    expect(submit).to_be_disabled()
    page.get_by_role("button", name="Spine CT").click()
    provider.reply = lambda request: "The answer is B"
    page.get_by_label("Options").fill("A. Liver\n\nB. Heart\n")
    ask(page, "What?")
    expect(page.locator(".answer")).to_have_text("B. Heart")
    assert "A. Liver" in provider.requests[-1].prompt and "A. A." not in provider.requests[-1].prompt


def test_a_doubtful_answer_is_unsure_and_a_silent_page_loses_its_scan_and_says_so(
    browser, served, provider, monkeypatch
):
    monkeypatch.setattr("programs.serving.asking.SILENCE_SECONDS", 4)
    tokens = {"content": [{"token": "Liver", "logprob": -1.0, "bytes": None, "top_logprobs": []}]}
    provider.reply = lambda request: completion("Liver", "", logprobs=tokens)
    Image.new("L", (8, 8), 90).save("mine.png")
    with serving(*served, "threshold=0.8") as address, visiting(browser, address) as page:
        choose(page, "files", "mine.png")
        ask(page, "What?")
        expect(page.locator(".answer")).to_have_text("unsure (confidence 0.37, below the threshold of 0.80)")
        assert "Liver" not in page.inner_text("#answers")
        page.context.set_offline(True)
        until(lambda: not kept())
        page.context.set_offline(False)
        page.get_by_role("button", name="Save as a page").click()
        expect(page.locator("#preview")).to_contain_text("has deleted this page's scan")
        page.get_by_role("button", name="Spine CT").click()
        expect(page.locator("#preview")).to_contain_text("Spine CT")


@pytest.mark.slow
def test_uploads_are_limited_and_stay_in_their_folder_and_other_sites_are_refused(served):
    with zipfile.ZipFile("bad.zip", "w") as archive:
        archive.writestr("../../outside.png", "pixels")
    packed = Path("bad.zip").read_bytes()
    with serving(*served) as address, httpx.Client(base_url=address, headers=OWN_PAGE, trust_env=False) as client:
        session = f"/api/sessions/{client.post('/api/sessions').json()['id']}"

        def sent(name, size, content):
            if (reply := client.post(f"{session}/uploads", json=[{"name": name, "size": size}])).is_success:
                upload = reply.json()["id"]
                if (reply := client.put(f"{session}/uploads/{upload}/0", content=content)).is_success:
                    reply = client.post(f"{session}/scan", json={"upload": upload})
            return reply.json()["detail"]

        assert "at most 20,000 files and 20 GB" in sent("large.svs", 21 * 2**30, b"")
        assert "changed while it was sent" in sent("a.png", 2, b"longer")
        assert "leads out of its folder" in sent("../outside.png", 1, b"1")
        assert "leads out of its folder" in sent("bad.zip", len(packed), packed)
        assert "is damaged" in sent("cut.zip", 9, packed[:9]) and not list(Path().rglob("outside.png"))
        assert client.get("/bad.zip").status_code == 404
        assert client.get("/", headers={"Host": "other.test"}).status_code == 403
        assert httpx.post(f"{address}/api/studies", trust_env=False).status_code == 403
        assert "default-src 'self'" in client.get("/").headers["Content-Security-Policy"]
    with serving(*served, password="öffne dich") as address:
        for login, status in ((None, 401), (("anyone", "wrong"), 401), (("anyone", "öffne dich"), 200)):
            for path in ("", "api/studies"):
                assert httpx.get(f"{address}/{path}", auth=login, trust_env=False).status_code == status


@pytest.mark.slow
def test_the_command_deletes_what_a_killed_server_left_and_its_own_uploads(served, workplace):
    for name in ("killed", "running"):
        (folder := Path("tmp", f"mccot-serve-{name}")).mkdir(parents=True)
        (folder / "lock").touch()
        (folder / "scan.dcm").touch()
    with FileLock(folder / "lock"):
        process, said = start("programs.serve", *served, "port=0", TMPDIR=str(workplace / "tmp")), ""
        try:
            while not (address := re.search(r"Open (\S+)", said)):
                said += (line := process.stdout.readline())
                assert line, said
            assert "Run a study" in httpx.get(address[1], timeout=PATIENCE, trust_env=False).text
        finally:
            process.send_signal(signal.SIGTERM)
        code, said = finish(process)
    assert code == 0 and "Traceback" not in said and list(Path("tmp").glob("mccot-serve-*")) == [folder], said


def test_another_address_needs_a_password_and_a_busy_port_is_named(monkeypatch):
    monkeypatch.delenv("MCCOT_PASSWORD", raising=False)
    with pytest.raises(UserError, match="needs a password: export MCCOT_PASSWORD"):
        call("programs.serve", "host=0.0.0.0")
    with socket.create_server(("127.0.0.1", 0)) as busy, pytest.raises(UserError, match="in use.*another with port="):
        call("programs.serve", f"port={busy.getsockname()[1]}")


def test_messages_lose_their_settings_and_the_servers_paths():
    names = {"/srv/up": "the upload"}
    assert in_words("image.window=40/9 leaves it white.", names) == "The window 40/9 leaves it white."
    advice = "The image /srv/up/image.png is not in /srv/up. Name its folder with dataset.images="
    assert in_words(advice, names) == "The image image.png is not in the upload."
    assert in_words("Name the columns to ask about: dataset.findings=[A,B]. It has: x.") == (
        "Name the columns to ask about. It has: x."
    )
    assert failure_in_words("The image 401.png cannot be read: it is cut, as docs/images.md says.").endswith("is cut.")
    assert "spending limit" in failure_in_words("stopped: max_cost=1 is reached: $1 is spent.", names)
