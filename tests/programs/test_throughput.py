"""Ray and the benchmark."""

import json
import os
import re
import signal
import threading
import time
from pathlib import Path

import psutil

from tests.commands import QUIET, answers, call, finish, lines, make_questions, run, start


def replies(folder):
    return {id_: [step["reply"] for step in record["steps"]] for id_, record in answers(folder).items()}


def test_ray_gives_the_same_answers_and_survives_a_killed_worker(provider, served):
    words = [*served, *make_questions(24, 6), "cache=false", "concurrency=8"]
    run(*words, "out=local")
    provider.requests.clear()
    killed = threading.Event()
    provider.reply = lambda request: killed.wait(120) and None if len(provider.requests) > 90 else None
    process = start("programs.run", *words, *QUIET, "executor=ray", "out=run", "max_calls=1000")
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
