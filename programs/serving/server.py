"""The web server: its guards, its page, and where uploads lie."""

import hmac
import shutil
import socket
import tempfile
from base64 import b64decode
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from filelock import FileLock

from backends.errors import UserError
from backends.imaging.view import PLANES
from backends.imaging.windows import NAMED_WINDOWS, parse_window
from backends.routed.addresses import is_loopback
from eval.page.assembly import asset
from programs.serving.asking import ask_routes
from programs.serving.problems import problem
from programs.serving.service import Service
from programs.serving.sessions import SAMPLES
from programs.serving.studying import study_routes

_PREFIX = "mccot-serve-"
_LARGEST_MESSAGE = 64 * 2**20
"""Of a request that is no file. The largest is the list of a study's files."""
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; "
    "frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}
_FILES = {
    "": ("text/html", (), ("page.html",)),
    "page.css": ("text/css", ("style.css", "answers.css"), ("page.css",)),
    "page.js": (
        "text/javascript",
        ("elements.js", "zoom.js", "answers.js"),
        ("tabs.js", "client.js", "ask.js", "study.js"),
    ),
}
"""By address: the type, the parts that the offline pages have too, and this page's own."""


def application(service: Service, scratch: Path, studies: Path, password: str = "") -> FastAPI:
    """Scans that are asked about lie under `scratch`, and the files of studies under `studies`."""
    app = FastAPI(openapi_url=None)
    app.include_router(ask_routes(service, scratch), prefix="/api/sessions")
    app.include_router(study_routes(service, studies), prefix="/api/studies")

    @app.middleware("http")
    async def guard(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        try:
            response = _refusal(request, password) or await call_next(request)
        except Exception as error:
            words = problem(error, getattr(request.state, "names", {}))
            response = _refused(400 if isinstance(error, UserError) else 500, words)
        response.headers.update({name: value for name, value in _HEADERS.items() if name not in response.headers})
        return response

    @app.exception_handler(RequestValidationError)
    def invalid(request: Request, error: RequestValidationError) -> Response:
        return _refused(400, f"The value of {error.errors()[0]['loc'][-1]} cannot be used.")

    @app.get("/api/setup")
    def setup() -> dict[str, Any]:
        window, names = parse_window(service.config.image.window), {own: name for name, own in NAMED_WINDOWS.items()}
        return {
            "destinations": service.destinations,
            "methods": service.methods,
            "has_threshold": service.config.threshold is not None,
            "samples": {name: question for name, (_, question) in SAMPLES.items()},
            "windows": list(NAMED_WINDOWS),
            "window": window and names.get(window, f"{window[0]:g}/{window[1]:g}"),
            "planes": PLANES[::-1],
            "plane": service.config.image.plane,
        }

    @app.get("/{name:path}")
    def page(name: str) -> Response:
        if name not in _FILES:
            return _refused(404, "There is no such page.")
        kind, common, own = _FILES[name]
        parts = [*map(asset, common), *(Path(__file__).with_name(part).read_text(encoding="utf-8") for part in own)]
        return Response("\n".join(parts), media_type=kind)

    return app


def serve(app: FastAPI, listener: socket.socket) -> None:
    """Until it is interrupted."""
    uvicorn.Server(uvicorn.Config(app, log_level="critical", ws="none", timeout_graceful_shutdown=1)).run([listener])


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder for uploads. Those of servers that were killed, whose locks are free, are deleted first."""
    for lock in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/lock"):
        with suppress(OSError), FileLock(lock, timeout=0):
            shutil.rmtree(lock.parent)
    with tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as folder, FileLock(f"{folder}/lock"):
        yield Path(folder)


def _refusal(request: Request, password: str) -> Response | None:
    """Another site in the same browser can reach loopback too, under its own name or by posting across."""
    headers = request.headers
    if password and not _knows(password, headers.get("authorization", "")):
        challenge = {"WWW-Authenticate": 'Basic realm="Give any name, and the password", charset="UTF-8"'}
        return JSONResponse({"detail": "Give any name, and the password."}, 401, challenge)
    if not (password or is_loopback(headers.get("host", ""))):
        return _refused(403, "Open this page at 127.0.0.1 or localhost, or set MCCOT_PASSWORD.")
    # A browser adds this header for another site only if the server consents, and this one never does.
    if request.method != "GET" and "x-requested-with" not in headers:
        return _refused(403, "Only this page may send that.")
    unbounded = "transfer-encoding" in headers or int(headers.get("content-length", 0)) > _LARGEST_MESSAGE
    return _refused(413, "That is too much to send at once.") if unbounded and request.method != "PUT" else None


def _knows(password: str, authorization: str) -> bool:
    with suppress(ValueError):
        given = b64decode(authorization.removeprefix("Basic ")).partition(b":")[2]
        return hmac.compare_digest(given, password.encode())
    return False


def _refused(status: int, words: str) -> Response:
    return JSONResponse({"detail": words}, status)
