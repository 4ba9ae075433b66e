"""The page for asking, in Chromium, against the real command. One server and one browser context serve all tests."""

import base64
import io
import os
import re
import signal
import socket
import threading
import time
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from backends.errors import UserError
from backends.imaging.images import View, load_scan
from eval.settings import compose
from programs.serve import ServeConfig
from tests.commands import call, finish, start
from tests.fakes import Failure, Provider
from tests.scans import CORONAL, nifti, series

PATIENCE = 120
MARKUP = "<img src=x onerror=alert(1)> **{{7}}** ${7*7} `\\n` end"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, provider = tmp_path_factory.mktemp("serve"), Provider()
    (folder / "tmp").mkdir()
    (folder / "notes.txt").write_text("private")
    with chdir(folder):
        process = start("programs.serve", *provider.plays("model", "llm"), "port=0", TMPDIR=str(folder / "tmp"))
    try:
        said = ""
        while not (address := re.search(r"Open (\S+)", said)):
            said += (line := process.stdout.readline())
            assert line, said
        yield SimpleNamespace(address=address[1], provider=provider, folder=folder, process=process)
    finally:
        process.kill()
        provider.shutdown()
        provider.server_close()


@pytest.fixture(scope="module")
def visit(server, browser):
    """Opens a page. None may raise an error, open a dialog or ask for anything from another host."""
    context, wrong = browser.new_context(), []
    context.set_default_timeout(PATIENCE * 1000)
    expect.set_options(timeout=PATIENCE * 1000)
    context.on("request", lambda own: own.url.startswith((server.address, "blob:", "file:")) or wrong.append(own.url))
    context.on("weberror", lambda error: wrong.append(error.error))
    context.on("dialog", lambda dialog: wrong.append(dialog.dismiss()))

    def opened(width):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 900})
        page.goto(server.address)
        expect(page.locator("#preview")).to_contain_text("Head CT")
        return page

    yield opened
    context.close()
    expect.set_options(timeout=None)
    assert not wrong


@pytest.fixture(scope="module")
def wide(visit):
    return visit(1280)


@pytest.fixture(scope="module")
def phone(visit):
    return visit(390)


@pytest.fixture
def provider(server):
    server.provider.requests.clear()
    server.provider.reply = lambda request: None
    return server.provider


def choose(page, label, option):
    page.get_by_label(label, exact=True).click()
    page.get_by_role("option", name=option, exact=True).click()


def drop(page, *files):
    page.locator("#files input[type=file]").set_input_files(list(map(str, files)))


def ask(page, question, method="direct", other="nothing"):
    page.get_by_label("Question").fill(question)
    for label, option in (("Method", method), ("Compare with", other)):
        if page.get_by_label(label, exact=True).input_value() != option:
            choose(page, label, option)
    page.get_by_role("button", name="Ask", exact=True).click()


def shown(page):
    return page.locator("#preview img").evaluate_all("images => images.map(image => image.src)")


def pixels(url):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))).tolist()


def kept(server):
    return {file.name for file in (server.folder / "tmp").rglob("*") if file.is_file() and file.stat().st_size}


def until(holds):
    deadline = time.monotonic() + PATIENCE
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_a_sample_is_answered_stage_by_stage_by_two_methods_and_saved(wide, provider):
    expect(wide.locator("#header")).to_contain_text(re.compile("not for diagnosis.*no text or image is sent.*deletes"))
    may_end = threading.Event()
    provider.reply = lambda request: (
        (may_end.wait(PATIENCE) and f"Rationale: None.\nAnswer: {MARKUP}")
        if "Smoker" in request.prompt and len(provider.requests) > 4
        else None
    )
    wide.get_by_label("History").fill("Smoker, 61")
    ask(wide, "Which organ? <b>", "mccot", "direct")
    mccot, direct = wide.locator(".attempt").nth(0), wide.locator(".attempt").nth(1)
    expect(mccot).to_contain_text("observe")
    expect(mccot.locator(".working")).to_be_visible()
    may_end.set()
    expect(mccot.locator(".answer")).to_have_text(MARKUP)
    assert mccot.bounding_box()["y"] == direct.bounding_box()["y"] and wide.locator(".asked b").count() == 0
    with wide.expect_download() as download:
        wide.get_by_role("button", name="Save as a page").click()
    download.value.save_as("answer.html")
    saved = wide.context.new_page()
    saved.goto(Path("answer.html").absolute().as_uri())
    for text in ("Which organ? <b>", MARKUP, "Smoker, 61", "direct", "not for diagnosis"):
        expect(saved.locator("body")).to_contain_text(text)
    assert saved.locator("img").first.evaluate("image => image.naturalWidth")
    saved.close()
    wide.get_by_label("History").fill("")


def test_the_model_gets_the_series_slice_and_window_on_show(phone, provider):
    series("study/a", SeriesDescription="Head")
    series("study/b", CORONAL, number=7)
    phone.locator("input[webkitdirectory]").set_input_files("study")
    expect(phone.locator("#preview")).to_contain_text("series 2; axial slices 2, 5, 8, 11 of 12")
    assert shown(phone) == list(load_scan("study/a").urls)
    choose(phone, "Series", "7: CT, 10 slices")
    expect(phone.locator("#preview")).to_contain_text("series 7; coronal slices")
    choose(phone, "Window, or 40/400", "bone")
    expect(phone.locator("#preview")).to_contain_text("centre 400")
    phone.get_by_label("number input for Slice").fill("3")
    expect(phone.locator("#preview")).to_contain_text("coronal slice 3 of 10")
    expect(phone.get_by_label("One slice")).to_be_checked()
    provider.reply = lambda request: "Bone"
    ask(phone, "What is it?")
    expect(phone.locator(".answer")).to_have_text("Bone")
    (request,) = provider.requests
    assert shown(phone) == [load_scan("study/b", View("bone", 3)).url]
    assert [np.asarray(image).tolist() for image in request.images] == list(map(pixels, shown(phone)))
    assert "Secret" not in phone.content() and phone.evaluate("document.documentElement.scrollWidth") <= 390


def test_two_people_ask_at_once_about_their_own_scans(wide, phone, provider):
    both = threading.Barrier(2, timeout=PATIENCE)
    provider.reply = lambda request: (both.wait(), f"{len(request.images)} images")[1]
    for name in ("front.png", "side.jpg"):
        Image.new("L", (8, 8), 90).save(name)
    drop(wide, nifti())
    drop(phone, "front.png", "side.jpg")
    for page, name in ((wide, "head.nii.gz"), (phone, "side.jpg")):
        expect(page.locator("#preview")).to_contain_text(name)
        ask(page, "How many?")
    expect(wide.locator(".answer")).to_have_text("4 images")
    expect(phone.locator(".answer")).to_have_text("2 images")


def test_each_failure_is_a_plain_message_and_the_page_works_on(wide, provider):
    Path("notes.png").write_text("no image")
    drop(wide, "notes.png")
    expect(wide.locator("#preview")).to_contain_text("The image notes.png cannot be read: it is not a PNG")
    ask(wide, "What?")
    expect(wide.locator("#message")).to_contain_text("cannot be read")
    wide.get_by_role("button", name="Heart ultrasound").click()
    expect(wide.locator("#preview")).to_contain_text("frame 16 of 30")
    ask(wide, " ")
    expect(wide.locator("#message")).to_contain_text("The question is empty.")
    provider.reply = lambda request: Failure(401, "No such key")
    ask(wide, "What?")
    expect(wide.locator(".attempt .problem")).to_contain_text("Not answered")
    provider.reply = lambda request: "The answer is B"
    wide.get_by_label("Options").fill("Liver\n\nHeart\n")
    ask(wide, "What?")
    expect(wide.locator(".answer")).to_have_text("B. Heart")
    expect(wide.locator("#message .problem")).to_have_count(0)
    wide.get_by_label("Options").fill("")


def test_stop_ends_a_question_after_the_stage_under_way(wide, provider):
    stop, may_reply = wide.get_by_role("button", name="Stop"), threading.Event()
    provider.reply = lambda request: may_reply.wait(PATIENCE) and None
    wide.get_by_role("button", name="Spine CT").click()
    expect(wide.locator("#preview")).to_contain_text("Spine CT")
    ask(wide, "Which bone?", "mccot")
    stop.click()
    expect(stop).to_be_disabled()
    may_reply.set()
    expect(wide.locator(".attempt .problem")).to_contain_text("It was stopped")
    assert len(provider.requests) == 1


def test_it_hands_out_no_file_fetches_no_address_and_takes_no_other_sites_requests(server, provider):
    with httpx.Client(base_url=server.address, trust_env=False) as client:
        (upload,) = client.post("/gradio_api/upload", files={"files": ("mine.txt", b"private")}).json()
        for target in (upload, server.folder / "notes.txt", provider.address):
            for route in ("file=", "file/", "proxy="):
                assert client.get(f"/gradio_api/{route}{target}").status_code == 404
        for path in (str(server.folder / "notes.txt"), provider.address):
            body = {"data": [[{"path": path, "meta": {"_type": "gradio.FileData"}}]], "fn_index": 0}
            assert "Only uploaded files" in client.post("/gradio_api/queue/join", json=body).text
        for headers in ({"Host": "other.test"}, {"Origin": provider.address}):
            assert client.get("/config", headers=headers).status_code == 403
        assert "default-src 'self'" in client.get("/").headers["Content-Security-Policy"]


def test_uploads_go_when_replaced_when_the_page_closes_and_when_the_server_stops(server, wide, phone):
    for name in ("first.png", "shared.png", "last.png"):
        Image.new("L", (8, 8), len(name)).save(name)
    for page, name in ((phone, "first.png"), (phone, "shared.png"), (wide, "shared.png"), (wide, "last.png")):
        drop(page, name)
        expect(page.locator("#preview")).to_contain_text(name)
    assert kept(server) & {"first.png", "shared.png", "last.png"} == {"shared.png", "last.png"}
    phone.close()
    until(lambda: "shared.png" not in kept(server))
    server.process.send_signal(signal.SIGTERM)
    code, said = finish(server.process)
    assert code == 0 and "Traceback" not in said and "fault" not in said, said
    assert not kept(server) and sorted(os.listdir(server.folder)) == ["notes.txt", "tmp"]


def test_another_address_needs_a_password_and_a_busy_port_is_named(monkeypatch):
    monkeypatch.delenv("MCCOT_PASSWORD", raising=False)
    with pytest.raises(UserError, match="needs a password: export MCCOT_PASSWORD"):
        call("programs.serve", "host=0.0.0.0")
    with socket.create_server(("127.0.0.1", 0)) as busy, pytest.raises(UserError, match="in use.*another with port="):
        call("programs.serve", f"port={busy.getsockname()[1]}")


def test_with_a_password_nothing_is_taken_or_asked_without_it(tmp_path, monkeypatch):
    from starlette.testclient import TestClient

    from programs.serving.server import application
    from programs.serving.service import Service

    monkeypatch.setenv("GRADIO_TEMP_DIR", "")
    routed = [f"{role}{word}" for role in ("model", "llm") for word in ("=api", ".name=hosted_vllm/m")]
    with socket.create_server(("127.0.0.1", 0)) as unused:
        routed += [f"{role}.api_base=http://127.0.0.1:{unused.getsockname()[1]}" for role in ("model", "llm")]
        client = TestClient(
            application(Service(compose(ServeConfig, routed), routed), tmp_path, "öffne dich"),
            base_url="http://127.0.0.1",
        )
    upload = {"files": ("a.png", b"pixels")}
    for password, status in (("wrong", 401), ("öffne dich", 200)):
        client.post("/login", data={"username": "anyone", "password": password})
        assert client.get("/config").status_code == status
        assert client.post("/gradio_api/upload", files=upload).status_code == status
