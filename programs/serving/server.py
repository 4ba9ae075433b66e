"""Runs the page, and shuts the doors that Gradio opens and this page does not need."""

import hmac
import os
import re
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Request
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from backends.limits import MAX_IMAGE_BYTES
from backends.routed.addresses import is_loopback
from programs.serving.service import Service

_ROUTES = re.compile(
    r"/(|config|login|theme\.css|favicon\.ico|manifest\.json|(assets|static|svelte)/.*"
    r"|gradio_api/(info|app_id|upload|upload_progress|queue/join|queue/data|heartbeat/\w+))/?"
)
"""Gradio's other routes hand out uploads, fetch addresses for the caller, or store a session on disk."""
_POLICY = "default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval'; form-action 'self'; frame-ancestors 'none'"


def application(service: Service, scratch: Path, password: str = "") -> ASGIApp:
    """All that is uploaded lies under `scratch`."""
    uploads = scratch / "uploads"
    uploads.mkdir()
    os.environ["GRADIO_TEMP_DIR"], os.environ["GRADIO_ANALYTICS_ENABLED"] = str(uploads), "False"
    import gradio as gr

    from programs.serving.page import Page

    async def guard(request: Request) -> None:
        if not _ROUTES.fullmatch(request.scope["path"]):
            raise HTTPException(404)
        if not (password or _comes_from_this_page(request)):
            raise HTTPException(403, "Open this page at 127.0.0.1 or localhost, or set MCCOT_PASSWORD.")
        # Gradio would download a file that is given as an address.
        if "/queue/join" in request.scope["path"]:
            if not all(Path(path).resolve().is_relative_to(uploads.resolve()) for path in _paths(await request.json())):
                raise HTTPException(400, "Only uploaded files are read.")

    def knows_password(name: str, given: str) -> bool:
        return hmac.compare_digest(given.encode(), password.encode())

    app = gr.mount_gradio_app(
        FastAPI(openapi_url=None),
        Page(service, scratch).blocks,
        "/",
        app_kwargs={"dependencies": [Depends(guard)]},
        auth=knows_password if password else None,
        auth_message="Give any name, and the password.",
        theme=gr.themes.Default(primary_hue="blue", font=["system-ui", "sans-serif"], font_mono=["monospace"]),
        css=Path(__file__).with_name("page.css").read_text(),
        max_file_size=MAX_IMAGE_BYTES,
        footer_links=[],
        run_history=False,
        show_error=False,
        enable_monitoring=False,
        mcp_server=False,
        ssr_mode=False,
        pwa=False,
    )
    return _confined(app)


def serve(app: ASGIApp, listener: socket.socket) -> None:
    """Until it is interrupted. Open pages never hang up, so they are not waited for."""
    config = uvicorn.Config(app, log_level="critical", ws="none", timeout_graceful_shutdown=1)
    uvicorn.Server(config).run([listener])


def _comes_from_this_page(request: Request) -> bool:
    """Another site in the same browser can reach loopback too, under its own name or by posting across."""
    host, origin = request.headers.get("host", ""), request.headers.get("origin")
    return is_loopback(host) and (origin is None or urlsplit(origin).netloc == host)


def _paths(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and "path" in value:
        yield str(value["path"])
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _paths(inner)


def _confined(app: ASGIApp) -> ASGIApp:
    """The browser is told to contact no other host, whatever a later Gradio asks of it."""

    async def confined(scope: Scope, receive: Receive, send: Send) -> None:
        async def with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["Content-Security-Policy"] = _POLICY
            await send(message)

        await app(scope, receive, with_policy)

    return confined
