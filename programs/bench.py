"""Command: measure throughput beside a sequential baseline."""

import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from eval.command import run_command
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
    "peak_memory_gb": ("peak memory, GB", ".2f"),
    "peak_gpu_memory_gb": ("peak GPU memory, GB", ".2f"),
    "matrix_share": ("share of matrix throughput", ".0%"),
}


def main() -> bool:
    for settings in from_command_line("bench"):
        refuse_overwriting(Path(settings["out"] or "").expanduser(), files=input_files(settings))
        report(measure(settings), settings["out"])
    return True


def measure(settings: Settings) -> dict[str, Any]:
    from backends.preflight import announce
    from eval.runs.plan import Plan
    from programs.benchmark.loopback import LoopbackServer
    from programs.build import recipe_of

    settings = {**settings, "cache": False}
    if settings["latency"] is not None:
        server = LoopbackServer(settings["latency"])
        threading.Thread(target=server.serve_forever, daemon=True).start()
        routed = compose("bench", ["llm=api", "llm.name=hosted_vllm/loopback", f"llm.api_base={server.address}"])["llm"]
        routed["max_in_flight"] = settings["concurrency"]
        settings |= {"model": routed, "llm": routed}
    announce(settings, Plan(settings, recipe_of(settings)).sources)
    arms = {"product": _in_own_process(settings, None)}
    if settings["baseline_limit"]:
        arms["sequential"] = _in_own_process(sequential(settings), settings["baseline_limit"])
    machine = max(arm.pop("machine_gflops", 0.0) for arm in arms.values())
    for arm in arms.values():
        if machine:
            arm["matrix_share"] = arm["gflops"] / machine
    speeds = [arm["questions_per_minute"] for arm in arms.values()]
    return {**arms, "ratio": speeds[0] / speeds[1] if len(speeds) > 1 else None, "machine_gflops": machine or None}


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
        **{name: settings[name] | one_at_a_time[settings[name]["backend"]] for name in ("model", "llm")},
    }


def _in_own_process(settings: Settings, limit: int | None) -> dict[str, Any]:
    from programs.benchmark.timing import time_arm

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(time_arm, settings, limit).result()


def report(figures: dict[str, Any], out: str | None) -> None:
    from eval.runs.summary import print_table

    arms = [name for name in ("product", "sequential") if name in figures]
    rows = [
        (label, *(format(figures[arm][key], form) for arm in arms))
        for key, (label, form) in _ROWS.items()
        if key in figures["product"]
    ]
    print_table(("", *arms), rows)
    if figures["machine_gflops"]:
        print(f"This machine's matrix throughput: {figures['machine_gflops']:,.0f} GFLOP/s")
    if figures["ratio"]:
        print(f"Ratio: {figures['ratio']:.1f} times the sequential baseline")
    if out:
        write_json(Path(out).expanduser(), figures)


if __name__ == "__main__":
    run_command(main)
