"""Command: serve the page on which people ask about a scan."""

import os
import signal
import socket
import tempfile
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import Field

from backends.errors import UserError
from backends.routed.addresses import is_loopback
from backends.validation import Name, Whole
from eval.command import NOTICE, parser, run_command
from eval.config import Config
from eval.settings import compose

PASSWORD = "MCCOT_PASSWORD"
_HELP = f"""Serves a page on which to drop a scan, ask about it, and compare two methods.

  port=7860          0 takes a free one
  host=127.0.0.1     any other address needs a password, in the variable {PASSWORD}
  max_cost=5         US dollars, for as long as the server runs
and model=, llm=, method=, prompts= and image.window= as for programs.run."""


class ServeConfig(Config, frozen=True):
    yaml: ClassVar[str] = "serve"

    host: Name
    port: Annotated[Whole, Field(le=65535)]


def main() -> bool:
    arguments = parser("programs.serve", _HELP)
    arguments.add_argument("overrides", nargs="*", metavar="key=value")
    words = arguments.parse_args().overrides
    if stray := [word for word in words if "=" not in word]:
        raise UserError(f"{stray[0]!r} is not a key=value setting. Scans are dropped on the page.")
    config, password = compose(ServeConfig, words), os.environ.get(PASSWORD, "")
    host = f"[{config.host}]" if ":" in config.host else config.host
    if not (password or is_loopback(host)):
        raise UserError(
            f"host={config.host} lets other machines in, so it needs a password: export {PASSWORD}=... "
            "Or leave host out, and reach the page through ssh -L."
        )
    if not find_spec("gradio"):
        raise UserError("The page needs Gradio. Run make setup, or: pip install 'gradio>=6,<7'")
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
        signal.signal(signal.SIGHUP, signal.default_int_handler)  # A closed terminal, too, deletes the uploads.
    with _listening(config) as listener, tempfile.TemporaryDirectory(prefix="mccot-serve-") as scratch:
        from programs.serving.server import application, serve
        from programs.serving.service import Service

        service = Service(config, words)
        service.load()
        app = application(service, Path(scratch), password)
        print(f"Open http://{host}:{listener.getsockname()[1]} in a browser. Ctrl-C stops it. {NOTICE}")
        if not is_loopback(host):
            print("Scans and the password cross the network unencrypted, unless an HTTPS proxy stands in front.")
        with suppress(KeyboardInterrupt):
            serve(app, listener)
        service.models.stop("The server is stopping.")
    print("Stopped. The uploads are deleted.")
    return True


def _listening(config: ServeConfig) -> socket.socket:
    """Taken before the models load, so that a port in use is reported at once."""
    family = socket.AF_INET6 if ":" in config.host else socket.AF_INET
    try:
        return socket.create_server((config.host, config.port), family=family)
    except OSError as error:
        raise UserError(
            f"Cannot listen on {config.host}, port {config.port}: {error.strerror}. Choose another with port=."
        ) from error


if __name__ == "__main__":
    run_command(main)
