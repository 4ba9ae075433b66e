"""Times whole processes, start-up included: `programs.run`, and the same requests as bare LiteLLM calls."""

import os
import resource
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from backends.errors import UserError
from backends.routed.addresses import proxy_exemption
from eval.config import RunConfig
from eval.files import write_lines
from eval.runs.plan import Plan
from eval.runs.store import RunFolder
from programs.benchmark.settings import BenchConfig
from programs.benchmark.timing import figures_of, questions_of


def time_command(config: BenchConfig, plan: Plan, words: Sequence[str], scratch: Path) -> dict[str, Any]:
    """`words` are the benchmark's. The run folder and the MLflow store are made in `scratch`."""
    dropped = [
        *BenchConfig.model_fields.keys() - RunConfig.model_fields,
        *("dataset", "limit") * bool(config.repeat_to),
    ]
    words = [word for word in words if word.lstrip("+~").partition("=")[0].partition(".")[0] not in dropped]
    if config.repeat_to:
        rows = (
            {"id": own.id, "image": own.paths, "question": own.question, "answer": own.reference}
            for own in questions_of(plan, config.repeat_to)
        )
        write_lines(scratch / "questions.jsonl", rows)
        words += ["dataset=file", f"dataset.path={scratch / 'questions.jsonl'}", f"image.survey={plan.view.survey}"]
    command = ["programs.run", *words, "cache=false", f"out={scratch / 'run'}"]
    store = {"MLFLOW_TRACKING_URI": f"sqlite:///{scratch / 'mlflow.db'}"}
    seconds, used = _timed(command, store)
    figures = figures_of(RunFolder(scratch / "run"), seconds, used)
    stored = sum(file.stat().st_size for file in scratch.glob("mlflow.db*"))
    return figures | {"mlflow_mb": stored / 1e6, "repeat_seconds": _timed(command, store)[0]}


def time_bare_calls(requests: list[bytes], address: str, concurrency: int, scratch: Path) -> dict[str, Any]:
    (file := scratch / "requests.jsonl").write_bytes(b"\n".join(requests))
    command = ["programs.benchmark.bare_litellm", str(file), address, str(concurrency)]
    seconds, used = _timed(command, proxy_exemption(address))
    return {"calls": len(requests), "seconds": seconds, "processor_seconds": used.ru_utime + used.ru_stime}


def _timed(command: Sequence[str], environment: dict[str, str]) -> tuple[float, resource.struct_rusage]:
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, "-m", *command], env=os.environ | environment, stdout=sys.__stderr__) as own:
        _, status, used = os.wait4(own.pid, 0)
    if status:
        raise UserError(f"{command[0]} failed, so the timing would mislead. Its message is above.")
    return time.perf_counter() - started, used
