"""Ray and the benchmark."""

import json
import os
import re
import signal
import threading
import time
from pathlib import Path

import psutil

from backends.local.plain import PlainBatcher
from programs.benchmark.timing import time_arm
from tests.commands import QUIET, answers, call, finish, lines, make_questions, run, start
from tests.tiny_current import save_current


def replies(folder):
    return {id_: [step["reply"] for step in record["steps"]] for id_, record in answers(folder).items()}


def test_ray_gives_the_same_answers_and_survives_a_killed_worker(provider, served):
    words = [*served, *make_questions(24, 6), "cache=false", "concurrency=8"]
    run(*words, "out=local")
    provider.requests.clear()
    killed = threading.Event()
    provider.reply = lambda request: killed.wait(120) and None if len(provider.requests) > 90 else None
    # At Ray's usual low priority, its workers starve beside other tests.
    process = start(
        "programs.run", *words, *QUIET, "executor=ray", "out=run", "max_calls=1000", RAY_worker_niceness="0"
    )
    worker = next(int(found[1]) for line in process.stdout if (found := re.search(r"worker 1 is process (\d+)", line)))
    while len(provider.requests) <= 90 and process.poll() is None:
        time.sleep(0.01)
    sockets = [
        connection
        for child in psutil.Process(process.pid).children(recursive=True)
        for connection in child.net_connections()
    ]
    os.kill(worker, signal.SIGKILL)
    killed.set()
    code, output = finish(process)
    assert code == 0 and "worker 1 died" in output, output
    assert len(lines("run/answers.jsonl")) == 24 and replies("run") == replies("local")
    assert {connection.laddr.ip.removeprefix("::ffff:") for connection in sockets} == {"127.0.0.1"}
    assert not Path("contacts.log").exists()


def test_the_benchmark_reports_both_arms():
    assert call("programs.bench", "latency=0.05", "method=direct", "repeat_to=16", "baseline_limit=3", "out=bench.json")
    figures = json.loads(Path("bench.json").read_text())
    product, sequential = figures["product"], figures["sequential"]
    assert (product["calls"], sequential["calls"]) == (16, 3) and sequential["seconds"] >= 3 * 0.05
    assert figures["ratio"] == product["questions_per_minute"] / sequential["questions_per_minute"]


def test_the_benchmark_times_a_whole_command_beside_bare_calls():
    words = ["latency=0", "method=direct", "repeat_to=12", "baseline_limit=0", "whole=true", "bare=true", *QUIET]
    assert call("programs.bench", *words, "out=bench.json")
    figures = json.loads(Path("bench.json").read_text())
    product, bare = figures["product"], figures["bare"]
    assert product["calls"] == bare["calls"] == 12 and 0 < product["repeat_seconds"] < product["seconds"]
    assert figures["processor_ratio"] == product["processor_seconds"] / bare["processor_seconds"]


def test_padded_batches_are_reported_at_their_best_size(monkeypatch):
    monkeypatch.setattr("programs.bench._in_own_process", time_arm)
    batches, generate = [], PlainBatcher._generate
    monkeypatch.setattr(PlainBatcher, "_generate", lambda own, jobs: batches.append(len(jobs)) or generate(own, jobs))
    tiny = [
        "model=hf",
        f"model.name={save_current('gemma3', Path('tiny').absolute())}",
        "model.max_tokens.default=3",
    ]
    assert call("programs.bench", *tiny, "method=direct", "padded=[3,8]", "baseline_limit=0", "out=bench.json")
    figures = json.loads(Path("bench.json").read_text())
    speeds = figures["padded"]["by_batch_size"]
    assert batches == [1, 3, 3, 2, 1, 8]  # Each arm warms up with one call.
    assert figures["padded_ratio"] == figures["product"]["questions_per_minute"] / max(speeds.values())
