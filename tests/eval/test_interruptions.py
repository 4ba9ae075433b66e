"""Kills, faults and a full disk, through the real command.

MCCOT_SOAK=full runs the soak at a study's size: 2,219 questions and 20 kills.
"""

import os
import random
import resource
import signal
import threading
import time
from collections import Counter
from pathlib import Path

import pytest

from tests.commands import QUIET, answers, finish, lines, make_questions, metrics, run, start
from tests.fakes import DROP, Failure

pytestmark = pytest.mark.slow


def wait_until(condition, process):
    while not condition() and process.poll() is None:
        time.sleep(0.005)


def varied(request):
    """Answers and grades that depend on every earlier stage's reply."""
    choice = random.Random(request.prompt)
    if request.model == "judge":
        return choice.choice("1234")
    return (
        f"Answer: truth{request.question[15:-1]} {choice.choice(['', 'and more'])}"
        if "Findings" in request.prompt
        else None
    )


def test_soak(provider):
    count, kills = (2219, 20) if os.environ.get("MCCOT_SOAK") == "full" else (40, 3)
    words = [
        *provider.plays("model", "llm", "judge"),
        *make_questions(count, count // 4),
        "tracking.enabled=false",
        "cache=false",
        f"concurrency={min(64, count // 8)}",
    ]
    provider.reply = varied
    assert run(*words, "out=clean")
    calls, chance = len(provider.requests), random.Random(7)
    faults = [Failure(429), Failure(429, headers={"Retry-After": "0"}), Failure(500), Failure(503), DROP]
    provider.reply = lambda request: chance.choice(faults) if chance.random() < 0.2 else varied(request)
    moments = random.Random(8)
    for kill in range(kills):
        provider.requests.clear()
        process = start("programs.run", *words, "out=run")
        if kill < kills - 1:
            after = moments.randrange(1, 2 * calls // kills)
            wait_until(lambda after=after: len(provider.requests) >= after, process)
        else:  # The last kill falls in the judging.
            wait_until(lambda: sum(request.model == "judge" for request in provider.requests[-20:]) >= 15, process)
        process.kill()
        finish(process)
        print(f"kill {kill + 1}: exit {process.returncode} after {len(provider.requests)} requests")
    code, output = finish(start("programs.run", *words, "out=run"))
    assert code == 0, output
    assert Counter(record["id"] for record in lines("run/answers.jsonl") if not record["error"]) == dict.fromkeys(
        answers("clean"), 1
    )
    assert lines("run/scores.jsonl") == lines("clean/scores.jsonl")
    assert {**metrics(), "seconds": 0} == {**metrics("clean"), "seconds": 0} and 0 < metrics()["accuracy"] < 100


def test_ctrl_c_ends_at_once_and_only_what_was_in_flight_is_repeated(provider, served):
    words = [*served, *make_questions(), "method=direct", "cache=false", "concurrency=1"]
    released = threading.Event()
    provider.reply = lambda request: released.wait(120) and None if len(provider.requests) > 4 else None
    process = start("programs.run", *words, *QUIET, "out=run")
    wait_until(lambda: len(provider.requests) > 4, process)
    process.send_signal(signal.SIGINT)
    code, output = finish(process)
    released.set()
    assert code == 130 and "resumes" in output and "Traceback" not in output and len(answers()) == 4
    assert run(*words) and len(provider.requests) == 7


@pytest.mark.parametrize("lost", [1, 2, 300])
def test_a_half_written_last_line(provider, served, lost):
    words = [*served, *make_questions(), "method=direct", "cache=false"]
    run(*words)
    file = Path("run/answers.jsonl")
    file.write_bytes(file.read_bytes()[:-lost])
    assert run(*words) and len(lines(file)) == 6 and len(provider.requests) == 6 + (lost > 1)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux can cap another process's file sizes")
def test_a_full_disk(served):
    words = [*served, *make_questions(20), "cache=false", "concurrency=2"]
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    process = start("programs.run", *words, *QUIET, "out=run")
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (40_000, limits[1]))
    code, output = finish(process)
    assert code == 1 and "Free some space" in output and "Traceback" not in output
    assert 0 < len(lines("run/answers.jsonl")) < 20
    assert run(*words) and len(lines("run/answers.jsonl")) == 20
