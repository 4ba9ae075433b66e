"""Ray's executor. Ray itself starts only in a process under tests/offline, which blocks contact with other hosts."""

import logging
import os
import re
import signal
import socket
import threading
import time
from pathlib import Path

import psutil
import pytest
import requests
from PIL import Image

from backends.errors import UserError
from backends.imaging.images import View
from eval.config import ExecutorConfig, RunConfig
from eval.questions import Question
from eval.runs.ray_cluster import other_machines, place_workers, without_http, worker_environment
from eval.runs.ray_worker import Worker
from eval.runs.runner import scan_loader
from eval.settings import compose
from programs.build import recipe_of
from tests.commands import QUIET, answers, finish, lines, make_questions, run, start


def node(address="127.0.0.1", name=None, **resources):
    place = {"NodeManagerAddress": address, "NodeManagerHostname": name or socket.gethostname()}
    return {**place, "NodeID": address, "Resources": resources}


@pytest.mark.parametrize("other", [node("192.0.2.7", "gpu-1"), node("192.0.2.7"), node("127.0.0.1", "behind-a-tunnel")])
def test_local_only_needs_every_node_to_be_this_machine(other):
    _, options = place_workers(ExecutorConfig(), [node(), node("127.0.0.2")], [], local_only=True)
    assert options["label_selector"] == {"ray.io/node-id": "in(127.0.0.1,127.0.0.2)"}
    with pytest.raises(UserError, match="local_only=true, but .* other nodes"):
        place_workers(ExecutorConfig(), [node(), other], [], local_only=True)
    assert len(other_machines([node(), other])) == 1


@pytest.mark.parametrize(
    ("gpus", "workers", "device", "placed"),
    [
        ([0, 4, 4, 4, 4], 2, "all", (2, 4)),
        ([4, 4, 4, 4], 6, "all", (6, 2)),
        ([8, 2], 3, "all", (3, 2)),
        ([3, 3], 3, "cuda:1", (2, 2)),
        ([1], 2, "auto", (1, 1)),
        ([4], 2, "cpu", (2, 0)),
        ([0], 2, "all", (2, 1)),
        ([0], 2, "cuda", (2, 1)),
        ([0], 2, "auto", (2, 0)),
    ],
)
def test_each_worker_fits_one_node_and_asks_for_its_gpus(gpus, workers, device, placed):
    executor = ExecutorConfig(address="auto", workers=workers)
    count, options = place_workers(executor, [node(GPU=own) for own in gpus], [device], local_only=False)
    assert (count, options["num_gpus"]) == placed


def test_rays_own_processes_open_no_socket_for_http_and_workers_get_the_proxy_back(provider, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", provider.address)
    monkeypatch.setenv("NO_PROXY", "*")
    before = dict(os.environ)
    with without_http():
        os.environ["no_proxy"] = "localhost"  # So that this server stands for one elsewhere.
        for scheme in ("http", "https"):
            with pytest.raises(requests.exceptions.InvalidProxyURL):
                requests.get(provider.address.replace("http", scheme))
    assert dict(os.environ) == before
    assert worker_environment(ExecutorConfig())["http_proxy"] == provider.address
    assert not worker_environment(ExecutorConfig(address="auto"))


def test_a_worker_shows_all_images_of_a_question_in_order_with_no_shared_disk(provider, served, workplace, monkeypatch):
    for package in ("backends", "eval", "programs"):
        monkeypatch.setattr(logging.getLogger(package), "handlers", [])
    names = ("wide.png", "tall.png")
    for name, size in zip(names, ((40, 20), (20, 40)), strict=True):
        Image.new("L", size, 90).save(name)
    scans = list(map(scan_loader(View()), names))
    for name in names:
        (workplace / name).unlink()
    settings, worker = compose(RunConfig, [*served, "method=direct"]), Worker({})
    worker.begin(settings, recipe_of(settings).build, None, 1)
    question = Question("1", names[0], names[0], "What changed?", more_images=names[1:], more_paths=names[1:])
    logging.getLogger("backends.local").warning("Mind this.")
    result, (warning, *_) = worker.answer(question, *scans)
    assert result["error"] is None and warning.getMessage() == "Mind this."
    assert [image.size for image in provider.requests[-1].images] == [(40, 20), (20, 40)]


def replies(folder):
    return {id_: [step["reply"] for step in record["steps"]] for id_, record in answers(folder).items()}


@pytest.mark.slow
def test_ray_gives_the_same_answers_and_survives_a_killed_worker(provider, served):
    words = [*served, *make_questions(12, 6), "cache=false", "concurrency=8"]
    run(*words, "out=local")
    provider.requests.clear()
    killed = threading.Event()
    provider.reply = lambda request: killed.wait(120) and None if len(provider.requests) > 45 else None
    # At Ray's usual low priority, its workers starve beside other tests.
    process = start(
        "programs.run",
        *words,
        *QUIET,
        "executor=ray",
        "out=run",
        "max_calls=1000",
        "local_only=true",
        RAY_worker_niceness="0",
    )
    worker = next(int(found[1]) for line in process.stdout if (found := re.search(r"worker 1 is process (\d+)", line)))
    while len(provider.requests) <= 45 and process.poll() is None:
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
    assert len(lines("run/answers.jsonl")) == 12 and replies("run") == replies("local")
    assert {connection.laddr.ip.removeprefix("::ffff:") for connection in sockets} == {"127.0.0.1"}
    assert not Path("contacts.log").exists()


@pytest.mark.slow
def test_a_laptop_drives_a_cluster_whose_gpus_come_later():
    # With gRPC's fork handlers, the server that Ray starts for a client can die before it runs.
    environment = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_worker_niceness": "0",
        "GRPC_ENABLE_FORK_SUPPORT": "0",
    }
    code, output = finish(start("tests.ray_cluster", **environment))
    assert code == 0, output
    assert not Path("contacts.log").exists(), Path("contacts.log").read_text()
