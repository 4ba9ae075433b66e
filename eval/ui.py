"""Command: open MLflow's UI on loopback, on the store that runs are logged to."""

import os
import socket
import sys

from backends.errors import UserError
from backends.redaction import describe_error
from eval.command import parser, run_command

_HELP = """Serves MLflow's UI on 127.0.0.1, with the runs, their prompts, and a trace of each question.

  mccot ui
  mccot ui --port 5001
  MLFLOW_TRACKING_URI=sqlite:////data/mlflow.db mccot ui"""


def main() -> bool:
    arguments = parser("eval.ui", _HELP)
    arguments.add_argument("--port", type=int, default=5000, help="default: 5000")
    port = arguments.parse_args().port
    from eval.tracking.store import opened
    from eval.tracking.view import opening_page

    try:
        with opened() as store:
            page = opening_page(store)
    except Exception as error:
        raise UserError(
            f"MLflow's store cannot be read ({describe_error(error)}). Check MLFLOW_TRACKING_URI."
        ) from error
    if store.is_served:
        print(f"MLFLOW_TRACKING_URI names a server, which has the UI. Open that address, followed by {page}")
        return True
    _check_free(port)
    print(f"In a few seconds, open this address. Ctrl-C stops it.\nhttp://127.0.0.1:{port}{page}", flush=True)
    # By default MLflow starts 16 processes, which take 5 GB.
    os.environ.setdefault("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    options = ["--backend-store-uri", store.uri, "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    # Experiments that are made in the UI keep their artifacts with the others.
    options += ["--default-artifact-root", str(store.artifacts)]
    # Its own announcement would be of the welcome page.
    options += ["--uvicorn-opts", "--log-level warning"]
    os.execv(sys.executable, [sys.executable, "-m", "mlflow", "ui", *options])
    return False


def _check_free(port: int) -> None:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except (OSError, OverflowError):
        raise UserError(f"Port {port} is taken or not allowed. Choose another: mccot ui --port 5001") from None


if __name__ == "__main__":
    run_command(main)
