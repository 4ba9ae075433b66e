"""Opens a page that a command wrote in a real browser, at a desk and on a phone."""

import base64
import gzip
import re
from contextlib import contextmanager
from pathlib import Path

WIDTHS = {"desk": (1280, 800), "phone": (390, 760)}
MARKUP = "</script><img src=x onerror=document.title='hit'><b>bold</b>"


@contextmanager
def viewing(browser, file, size="desk"):
    """Fails on any script error, any request that leaves the file, and a page wider than its window."""
    context = browser.new_context(viewport=dict(zip(("width", "height"), WIDTHS[size], strict=True)))
    page, trouble = context.new_page(), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on(
        "request", lambda request: request.url.startswith(("file:", "data:", "blob:")) or trouble.append(request.url)
    )
    try:
        page.goto(Path(file).absolute().as_uri())
        yield page
        assert not trouble and page.title() != "hit"
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    finally:
        context.close()


def contents(file):
    """The page's source with its data unpacked, and without its images."""
    source = Path(file).read_text(encoding="utf-8")
    blocks = re.findall(r'<script type="text/plain" id="([\w-]+)">(.*?)</script>', source)
    for name, data in blocks:
        source = source.replace(
            data, "" if name.startswith("image") else gzip.decompress(base64.b64decode(data)).decode()
        )
    return source
