"""The served page: a real server in a thread of the test's process, and Chromium on it."""

import socket
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import uvicorn
from playwright.sync_api import expect

from eval.settings import compose
from programs.serving.server import application
from programs.serving.service import Service
from programs.serving.settings import ServeConfig

PATIENCE = 60
OWN_PAGE = {"X-Requested-With": "MC-CoT"}


@contextmanager
def serving(*words, password=""):
    """Gives the address. Uploads lie in `scratch`."""
    words = ["judge=none", "tracking.enabled=false", *words]
    Path("scratch").mkdir(exist_ok=True)
    app = application(
        Service(compose(ServeConfig, words), words), Path("scratch").absolute(), Path("studies"), password
    )
    server = uvicorn.Server(uvicorn.Config(app, log_level="critical", ws="none", timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=server.run, args=([listener],), daemon=True)).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def visiting(browser, address, width=1280):
    """The page may raise no error, ask no other host for anything, and be no wider than its window."""
    context, wrong = browser.new_context(viewport={"width": width, "height": 900}), []
    context.set_default_timeout(PATIENCE * 1000)
    expect.set_options(timeout=PATIENCE * 1000)
    context.on("request", lambda own: own.url.startswith((address, "blob:", "file:")) or wrong.append(own.url))
    context.on("weberror", lambda error: wrong.append(error.error))
    try:
        (page := context.new_page()).goto(address)
        expect(page.locator("#preview")).to_contain_text("Head CT")
        yield page
        assert not wrong
        assert page.is_closed() or (page.title() != "hit" and page.evaluate("document.body.scrollWidth") <= width)
    finally:
        context.close()


def choose(page, zone, *files):
    page.locator(f"#{zone} input[type=file]").first.set_input_files(list(map(str, files)))


def drag(page, zone, *paths):
    """As from a file manager."""
    box, driver = page.locator(f"#{zone}").bounding_box(), page.context.new_cdp_session(page)
    data = {"items": [], "files": [str(Path(path).absolute()) for path in paths], "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        driver.send("Input.dispatchDragEvent", {"type": kind, "x": box["x"] + 9, "y": box["y"] + 9, "data": data})


def until(holds):
    deadline = time.monotonic() + PATIENCE
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)
