"""Command: measure throughput beside one call at a time, padded batches, llama-server or bare LiteLLM calls."""

import multiprocessing
import re
import sys
import tempfile
import threading
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from backends.errors import UserError
from eval.command import run_command
from eval.files import write_json
from eval.outputs import input_files, refuse_overwriting
from eval.settings import compose, from_command_line
from programs.benchmark.settings import BenchConfig

_HELP = """Measures throughput beside one call at a time, padded batches, llama-server or bare LiteLLM calls.

  mccot bench llm=smollm_small dataset=slake limit=16 'padded=[8,16]'
  mccot bench llm=smollm_small dataset=slake limit=16 'gguf=[bf16,q8_0]' baseline_limit=0
  mccot bench latency=1 repeat_to=256 baseline_limit=1"""
_ROWS = {
    "questions": ("questions", ",d"),
    "calls": ("calls", ",d"),
    "input_tokens": ("prompt tokens", ",d"),
    "seconds": ("seconds", ",.1f"),
    "questions_per_minute": ("questions a minute", ",.2f"),
    "tokens_per_second": ("output tokens a second", ",.1f"),
    "batch_size": ("batch size", "d"),
    "processor_seconds": ("processor seconds, with start-up", ",.1f"),
    "repeat_seconds": ("seconds to repeat the finished run", ",.1f"),
    "mlflow_mb": ("MLflow's store, MB", ",.1f"),
    "peak_memory_gb": ("peak memory, GB", ".2f"),
    "peak_gpu_memory_gb": ("peak GPU memory, GB", ".2f"),
    "machine_gflops": ("matrix throughput, GFLOP/s", ",.0f"),
    "matrix_share": ("share of matrix throughput", ".0%"),
}
_ROLES = ("model", "llm")
_RATIOS = {
    "sequential": ("ratio", "questions_per_minute", "Ratio: {:.1f} times the sequential baseline"),
    "padded": ("padded_ratio", "questions_per_minute", "Ratio: {:.2f} times padded batches at their best size"),
    "bare": ("processor_ratio", "processor_seconds", "Processor time: {:.2f} times that of bare LiteLLM calls"),
}


def main() -> bool:
    runs = from_command_line(BenchConfig, _HELP)
    for config in runs:
        if config.whole and len(runs) > 1:
            raise UserError("whole=true times one command. Run the benchmark once for each of the sweep's settings.")
        if config.bare and config.latency is None:
            raise UserError("bare=true sends every request again, so it needs the loopback server. Add latency=0.")
        if config.whole and config.gguf:
            raise UserError("llama-server is timed without loading or judging, so whole=true does not go with gguf.")
        refuse_overwriting(Path(config.out or "").expanduser(), files=input_files(config.resolved))
        words = [word for word in sys.argv[1:] if "=" in word and not word.startswith("-")]
        with tempfile.TemporaryDirectory() as scratch:
            arms = _time_arms(config.changed({"cache": False}), words, Path(scratch))
        report(arms, config.out)
    return True


def _time_arms(config: BenchConfig, words: list[str], scratch: Path) -> dict[str, dict[str, Any]]:
    from eval.preflight import announce
    from eval.runs.plan import Plan
    from programs.benchmark.llama_server import check_peers, time_server
    from programs.benchmark.loopback import LoopbackServer
    from programs.benchmark.whole import time_bare_calls, time_command
    from programs.build import recipe_of

    if config.latency is not None:
        server = LoopbackServer(config.latency)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        server.recorded = [] if config.bare else None
        own = ["=api", ".name=hosted_vllm/loopback", f".api_base={server.address}"]
        served = [role + word for role in _ROLES for word in (*own, f".max_in_flight={config.concurrency}")]
        config = config.changed(dict.fromkeys(_ROLES, compose(BenchConfig, served).resolved["llm"]))
        words = [*(word for word in words if not re.match(r"[+~]*(model|llm)[.=]", word)), *served]
    plan = Plan(config, recipe_of(config))
    announce(config, plan.sources, images=(path for own in plan.dataset.questions for path in own.paths))
    local = [name for name in plan.sources if config.model_named(name).backend == "local"]
    if (config.padded or config.gguf) and local != plan.sources:
        raise UserError("padded and gguf are timed beside local models, and one of these is routed. Drop the setting.")
    if config.gguf:
        check_peers(config, local)

    def batched(concurrency: int, batching: str, size: int, limit: int | None) -> dict[str, Any]:
        changes: dict[str, Any] = {f"{name}.max_in_flight": 1 for name in plan.sources if name not in local}
        for name in local:
            changes |= {f"{name}.batching": batching, f"{name}.batch_size": size}
        return _in_own_process(config.changed({"concurrency": concurrency, **changes}), limit)

    arms = {"product": time_command(config, plan, words, scratch) if config.whole else _in_own_process(config, None)}
    if config.bare:
        requests, server.recorded = server.recorded or [], None
        arms["bare"] = time_bare_calls(requests, server.address, config.concurrency, scratch)
    if config.gguf:
        ours = arms["product, same work"] = _in_own_process(config, config.gguf_limit, True)
        calls = ours.pop("made")
        for folder in config.gguf:
            peer = time_server(config, Path(folder).expanduser().resolve(), calls, ours["questions"])
            name = Path(folder).name if len({Path(own).name for own in config.gguf}) == len(config.gguf) else folder
            arms[f"llama-server {name}"] = peer | {"ratio": peer["seconds"] / ours["seconds"]}
    if config.padded:
        everyone = config.padded_limit or config.repeat_to or len(plan.dataset.questions)
        tried = {size: batched(everyone, "staged", size, config.padded_limit) for size in config.padded}
        speeds = {size: arm["questions_per_minute"] for size, arm in tried.items()}
        best = max(speeds, key=speeds.__getitem__)
        arms["padded"] = tried[best] | {"batch_size": best, "by_batch_size": speeds}
    if config.baseline_limit:
        arms["sequential"] = batched(1, "plain", 1, config.baseline_limit)
    return arms


def _in_own_process(config: BenchConfig, limit: int | None, beside_server: bool = False) -> dict[str, Any]:
    from programs.benchmark.timing import time_arm

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(time_arm, config, limit, beside_server).result()


def report(arms: dict[str, dict[str, Any]], out: str | None) -> None:
    from eval.runs.summary import print_table

    rows = [
        (label, *(format(arm[key], form) if key in arm else "" for arm in arms.values()))
        for key, (label, form) in _ROWS.items()
        if any(key in arm for arm in arms.values())
    ]
    print_table(("", *arms), rows)
    for size, speed in arms.get("padded", {}).get("by_batch_size", {}).items():
        print(f"Padded batches of {size}: {speed:.2f} questions a minute")
    for name, peer in arms.items():
        if "build" in peer:
            print(f"Ratio: {peer['ratio']:.2f} times {name} on the same calls. Its build: {peer['build']}")
    figures: dict[str, Any] = dict(arms)
    for other, (name, figure, text) in _RATIOS.items():
        figures[name] = arms["product"][figure] / arms[other][figure] if other in arms else None
        if figures[name]:
            print(text.format(figures[name]))
    if out:
        write_json(Path(out).expanduser(), figures)


if __name__ == "__main__":
    run_command(main)
