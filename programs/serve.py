"""Command: serve the page on which people ask about a scan."""

import os
import signal
import socket
from contextlib import suppress
from pathlib import Path

from backends.errors import UserError
from backends.routed.addresses import is_loopback
from eval.command import NOTICE, parser, run_command
from eval.settings import compose
from programs.serving.settings import ServeConfig

PASSWORD = "MCCOT_PASSWORD"
_HELP = f"""Serves a page on which to ask about a scan, and to run a study on a sheet of questions or labels.

  mccot serve
  mccot serve model=smolvlm llm=smollm_small port=8000
  mccot serve model=ollama llm=same threshold=runs/pilot

  port=7860          0 takes a free one
  host=127.0.0.1     any other address needs a password, in the variable {PASSWORD}
  max_cost=5         US dollars, for as long as the server runs
  threshold=0.8      says "unsure" below this confidence, or below that of a pilot run's surest half
  image.window=lung  what the page starts with, as are method= and image.plane="""


def main() -> bool:
    arguments = parser("programs.serve", _HELP, ("model", "llm", "judge", "method"))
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
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
        signal.signal(signal.SIGHUP, signal.default_int_handler)  # A closed terminal, too, deletes the uploads.
    from programs.serving.server import application, scratch_folder, serve
    from programs.serving.service import Service

    with _listening(config) as listener, scratch_folder() as scratch:
        service = Service(config, words)
        service.load()
        app = application(service, scratch, Path("studies").absolute(), password)
        print(f"Open http://{host}:{listener.getsockname()[1]} in a browser. Ctrl-C stops it. {NOTICE}")
        if not is_loopback(host):
            print("Scans and the password cross the network unencrypted, unless an HTTPS proxy stands in front.")
        with suppress(KeyboardInterrupt):
            serve(app, listener)
        service.models.stop("The server is stopping.")
    print("Stopped. The scans that were asked about are deleted. Studies stay in studies/ and runs/.")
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
