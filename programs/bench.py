"""Command: measure throughput beside one call at a time, padded batches or bare LiteLLM calls."""

import multiprocessing
import re
import sys
import tempfile
import threading
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from backends.errors import UserError
from eval.command import run_command
from eval.config import Config
from eval.files import write_json
from eval.outputs import input_files, refuse_overwriting
from eval.records import Settings
from eval.settings import compose, from_command_line

_ROWS = {
    "questions": ("questions", ",d"),
    "calls": ("calls", ",d"),
    "seconds": ("seconds", ",.1f"),
    "questions_per_minute": ("questions a minute", ",.2f"),
    "tokens_per_second": ("output tokens a second", ",.1f"),
    "batch_size": ("batch size", "d"),
    "processor_seconds": ("processor seconds, with start-up", ",.1f"),
    "repeat_seconds": ("seconds to repeat the finished run", ",.1f"),
    "mlflow_mb": ("MLflow's store, MB", ",.1f"),
    "peak_memory_gb": ("peak memory, GB", ".2f"),
    "peak_gpu_memory_gb": ("peak GPU memory, GB", ".2f"),
    "matrix_share": ("share of matrix throughput", ".0%"),
}
_ROLES = ("model", "llm")
_RATIOS = {
    "ratio": "Ratio: {:.1f} times the sequential baseline",
    "padded_ratio": "Ratio: {:.2f} times padded batches at their best size",
    "processor_ratio": "Processor time: {:.2f} times that of bare LiteLLM calls",
}


def main() -> bool:
    words = [word for word in sys.argv[1:] if "=" in word and not word.startswith("-")]
    runs = from_command_line("bench")
    if len(runs) > 1 and any(settings["whole"] for settings in runs):
        raise UserError("whole=true times one command. Run the benchmark once for each of the sweep's settings.")
    for settings in runs:
        refuse_overwriting(Path(settings["out"] or "").expanduser(), files=input_files(settings))
        report(measure(settings, words), settings["out"])
    return True


def measure(settings: Settings, words: Sequence[str] | None = None) -> dict[str, Any]:
    """`words` are those that gave `settings`. Only `whole` needs them."""
    with tempfile.TemporaryDirectory() as scratch:
        arms = _time_arms({**settings, "cache": False}, words, Path(scratch))
    machine = max(arm.pop("machine_gflops", 0.0) for arm in arms.values())
    for arm in arms.values():
        if machine and "gflops" in arm:
            arm["matrix_share"] = arm["gflops"] / machine

    def ratio(other: str, figure: str) -> float | None:
        return arms["product"][figure] / arms[other][figure] if other in arms else None

    return {
        **arms,
        "ratio": ratio("sequential", "questions_per_minute"),
        "padded_ratio": ratio("padded", "questions_per_minute"),
        "processor_ratio": ratio("bare", "processor_seconds"),
        "machine_gflops": machine or None,
    }


def _time_arms(settings: Settings, words: Sequence[str] | None, scratch: Path) -> dict[str, dict[str, Any]]:
    from backends.preflight import announce
    from eval.runs.plan import Plan
    from programs.benchmark.loopback import LoopbackServer
    from programs.benchmark.whole import time_bare_calls, time_command
    from programs.build import recipe_of

    config, requests, served = Config.of(settings), scratch / "requests.jsonl", []
    if config.bare and config.latency is None:
        raise UserError("bare=true sends every request again, so it needs the loopback server. Add latency=0.")
    if config.whole and words is None:
        raise UserError("whole=true needs the command's words: measure(settings, words).")
    if config.latency is not None:
        server = LoopbackServer(config.latency)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        server.requests_file = requests.open("wb") if config.bare else None
        own = [
            "=api",
            ".name=hosted_vllm/loopback",
            f".api_base={server.address}",
            f".max_in_flight={config.concurrency}",
        ]
        served = [role + word for role in _ROLES for word in own]
        settings |= dict.fromkeys(_ROLES, compose("bench", served)["llm"])
        words = [word for word in words or () if not re.match(r"[+~]*(model|llm)[.=]", word)]
    plan = Plan(settings, recipe_of(settings))
    announce(settings, plan.sources)
    if config.padded and any(settings[name]["backend"] != "local" for name in plan.sources):
        raise UserError("padded times local models, and one of these is routed. Drop the setting.")
    whole = [*(words or ()), *served]
    arms = {"product": time_command(plan, whole, scratch) if config.whole else _in_own_process(settings, None)}
    if config.bare and server.requests_file:
        server.requests_file.close()
        server.requests_file = None
        arms["bare"] = time_bare_calls(requests, server.address, config.concurrency)
    if config.padded:
        width = config.padded_limit or config.repeat_to or len(plan.dataset.questions)
        tried = {size: _in_own_process(_padded(settings, size, width), config.padded_limit) for size in config.padded}
        speeds = {size: arm["questions_per_minute"] for size, arm in tried.items()}
        best = max(speeds, key=speeds.__getitem__)
        arms["padded"] = tried[best] | {"batch_size": best, "by_batch_size": speeds}
    if config.baseline_limit:
        arms["sequential"] = _in_own_process(sequential(settings), config.baseline_limit)
    return arms


def _padded(settings: Settings, size: int, questions: int) -> Settings:
    """All questions go through a stage before any starts the next."""
    staged = {"batching": "staged", "batch_size": size}
    local = [name for name in _ROLES if settings[name]["backend"] == "local"]
    return {**settings, "concurrency": questions, **{name: settings[name] | staged for name in local}}


def sequential(settings: Settings) -> Settings:
    """One question, and one plain `generate` or HTTP call, at a time."""
    one_at_a_time: dict[str, Settings] = {
        "local": {"batching": "plain", "batch_size": 1},
        "routed": {"max_in_flight": 1},
        "same": {},
    }
    return {
        **settings,
        "concurrency": 1,
        **{name: settings[name] | one_at_a_time[settings[name]["backend"]] for name in _ROLES},
    }


def _in_own_process(settings: Settings, limit: int | None) -> dict[str, Any]:
    from programs.benchmark.timing import time_arm

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(time_arm, settings, limit).result()


def report(figures: dict[str, Any], out: str | None) -> None:
    from eval.runs.summary import print_table

    arms = {name: figures[name] for name in ("product", "padded", "sequential", "bare") if name in figures}
    rows = [
        (label, *(format(arm[key], form) if key in arm else "" for arm in arms.values()))
        for key, (label, form) in _ROWS.items()
        if any(key in arm for arm in arms.values())
    ]
    print_table(("", *arms), rows)
    if figures["machine_gflops"]:
        print(f"This machine's matrix throughput: {figures['machine_gflops']:,.0f} GFLOP/s")
    for size, speed in figures.get("padded", {}).get("by_batch_size", {}).items():
        print(f"Padded batches of {size}: {speed:.2f} questions a minute")
    for name, text in _RATIOS.items():
        if figures.get(name):
            print(text.format(figures[name]))
    if out:
        write_json(Path(out).expanduser(), figures)


if __name__ == "__main__":
    run_command(main)
