"""The benchmark."""

import json
from pathlib import Path

import httpx
import pytest

from backends.calls import Call, Picture, Turn
from backends.errors import UserError
from backends.local.padded import PaddedBatcher
from programs.benchmark.llama_server import send_all
from programs.benchmark.timing import MadeCall, time_arm
from tests.commands import QUIET, call, make_questions
from tests.tiny_current import save_current

pytestmark = pytest.mark.slow
DIRECT = ("method=direct",)
"""One call for each question."""


@pytest.fixture
def in_this_process(monkeypatch):
    monkeypatch.setattr("programs.bench._in_own_process", time_arm)


def test_the_benchmark_reports_both_arms(in_this_process):
    assert call("programs.bench", "latency=0.05", *DIRECT, "repeat_to=16", "baseline_limit=3", "out=bench.json")
    figures = json.loads(Path("bench.json").read_text())
    product, sequential = figures["product"], figures["sequential"]
    assert (product["calls"], sequential["calls"]) == (16, 3) and sequential["seconds"] >= 3 * 0.05
    assert figures["ratio"] == product["questions_per_minute"] / sequential["questions_per_minute"]


def test_the_benchmark_times_a_whole_command_beside_bare_calls():
    words = ["latency=0", *DIRECT, "repeat_to=12", "baseline_limit=0", "whole=true", "bare=true", *QUIET]
    assert call("programs.bench", *words, "out=bench.json")
    figures = json.loads(Path("bench.json").read_text())
    product, bare = figures["product"], figures["bare"]
    assert product["calls"] == bare["calls"] == 12 and 0 < product["repeat_seconds"] < product["seconds"]
    assert figures["processor_ratio"] == product["processor_seconds"] / bare["processor_seconds"]


def test_padded_batches_are_reported_at_their_best_size(in_this_process, monkeypatch):
    batches, generate = [], PaddedBatcher._generate
    monkeypatch.setattr(PaddedBatcher, "_generate", lambda own, jobs: batches.append(len(jobs)) or generate(own, jobs))
    monkeypatch.setattr("backends.local.padded._QUIET_SECONDS", 0.5)  # On a busy machine, calls come far apart.
    tiny = [
        *make_questions(8),
        "model=hf",
        f"model.name={save_current('gemma3', Path('tiny').absolute())}",
        "model.max_tokens.default=3",
    ]
    assert call("programs.bench", *tiny, *DIRECT, "padded=[3,8]", "baseline_limit=0", "out=bench.json")
    figures = json.loads(Path("bench.json").read_text())
    speeds = figures["padded"]["by_batch_size"]
    assert batches == [1, 3, 3, 2, 1, 8]  # Each arm warms up with one call.
    assert figures["padded_ratio"] == figures["product"]["questions_per_minute"] / max(speeds.values())


def test_llama_server_gets_each_call_once_and_an_images_calls_in_one_slot(provider):
    turns = [Turn("user", f"Question: {number}", (Picture(f"image{number % 3}"),)) for number in range(9)]
    calls = [MadeCall("model", Call((turn,), 40), 4, 1 + number) for number, turn in enumerate(turns)]
    with httpx.Client(base_url=provider.address.removesuffix("/v1")) as client:
        assert send_all(client, calls, 2) == 9 * 4
        bodies = sorted((request.body for request in provider.requests), key=lambda body: body["max_tokens"])
        assert [body["max_tokens"] for body in bodies] == list(range(1, 10)) and bodies[0]["ignore_eos"]
        assert all(len({body["id_slot"] for body in bodies[image::3]}) == 1 for image in range(3))
        with pytest.raises(UserError, match="read 4 tokens where the product read 68"):
            send_all(client, [MadeCall("model", calls[0].call, 68, 1)], 2)


def test_what_the_race_lacks_is_named_before_anything_is_timed(tiny_models):
    words = [*tiny_models, "method=blind", "gguf=[q8]"]
    with pytest.raises(UserError, match="llm.gguf is missing"):
        call("programs.bench", *words)
    Path("q8").mkdir()
    Path("q8/llm.gguf").touch()
    with pytest.raises(UserError, match="absent is not installed"):
        call("programs.bench", *words, "llama_server=absent --threads 2")
