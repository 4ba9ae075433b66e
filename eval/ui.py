"""Command: open MLflow's UI on loopback, on the store that runs are logged to."""

import os
import sys

from eval.command import parser, run_command


def main() -> bool:
    arguments = parser("eval.ui", "Serves MLflow's UI on 127.0.0.1.")
    arguments.add_argument("--port", type=int, default=5000)
    port = arguments.parse_args().port
    from eval.tracking.entries import tracking_uri

    uri = tracking_uri()
    if uri.startswith(("http://", "https://")):
        print("MLFLOW_TRACKING_URI names a server, which has the UI. Open that address.")
        return True
    print(f"Open http://127.0.0.1:{port} in a few seconds. Ctrl-C stops it.", flush=True)
    # By default MLflow starts 16 processes, which take 5 GB.
    os.environ.setdefault("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    options = ["--backend-store-uri", uri, "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    os.execv(sys.executable, [sys.executable, "-m", "mlflow", "ui", *options])
    return False


if __name__ == "__main__":
    run_command(main)
