"""Drives Ray's own test cluster over ray://, as a laptop would. test_ray.py starts it under tests/offline.

Its nodes only claim to have GPUs. So Ray places workers as it would, and torch then finds none.
"""

import json
import logging
import os
import socket
from pathlib import Path
from unittest import mock

import psutil
import pytest
import ray
from ray.cluster_utils import Cluster

from backends.errors import StopRun, UserError
from eval.runs import experiment
from eval.runs.ray_cluster import without_http
from tests.commands import answers, make_questions, run
from tests.tiny_current import save_current

NODE = {"resources": {"TPU": 0}, "node_ip_address": "127.0.0.1", "num_cpus": 2}
"""Ray looks up no TPU where it is told their number."""


def main(cluster, port):
    weights = save_current("qwen3", Path("weights").absolute())
    words = [*make_questions(2, 1), "method=blind", "llm=hf", f"llm.name={weights}", "+llm.max_tokens.default=2"]
    words += ["executor=ray", f"executor.address=ray://127.0.0.1:{port}", "executor.workers=1"]

    def add_node(record):
        if "Ray has no GPU now" in record.getMessage() and not cluster.worker_nodes:
            with without_http():
                cluster.add_node(num_gpus=1, **NODE)
        return True

    logging.getLogger("eval.runs.ray_cluster").addFilter(add_node)
    with pytest.raises(StopRun, match="A Ray worker failed: device=all is not available"):
        run(*words, "llm.device=all")
    with pytest.raises(UserError, match="needs 2 GPUs on one node"):
        run(*words, "llm.device=cuda:1")

    def score_run(*arguments, score=experiment.score_run):
        assert not [own for own in psutil.Process().children(recursive=True) if own.name().startswith("ray::Worker")]
        return score(*arguments)

    def on_the_laptop(wanted, *_):
        return "float16" if wanted == "auto" else wanted

    with mock.patch("backends.local.settings.choose_precision", on_the_laptop):
        assert run(*words, "local_only=true")
    assert json.loads(Path("run/run.json").read_text())["identity"]["llm"]["dtype"] != "float16"
    assert len(answers()) == 2 and '"key"' in Path("run/calls.jsonl").read_text()

    lacking = save_current("qwen3", Path("lacking").absolute())
    config = json.loads((file := Path(lacking, "config.json")).read_text())
    file.write_text(json.dumps(config | {"attention_bias": True}))
    with pytest.raises(StopRun, match="lack 8 weights"):
        run(*words, "local_only=true", f"llm.name={lacking}", "out=lacking-run")

    assert [own for own in psutil.Process().children(recursive=True) if own.name().startswith("ray::Worker")]
    with mock.patch.object(experiment, "score_run", score_run):
        run(*words, "local_only=true", "judge=smollm3", f"judge.name={weights}", "out=judged")
    assert Path("judged/metrics.json").exists()


if __name__ == "__main__":
    assert os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0", "Without this, Ray would leave loopback."
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    head = {**NODE, "include_dashboard": False, "ray_client_server_port": port, "num_cpus": 0}
    with without_http():
        cluster = Cluster(initialize_head=True, head_node_args=head, enable_token_auth=False)
    try:
        main(cluster, port)
        listening = {own.laddr.ip for child in psutil.Process().children(True) for own in child.net_connections()}
        assert {address.removeprefix("::ffff:") for address in listening} == {"127.0.0.1"}
    finally:
        ray.shutdown()
        cluster.shutdown()
