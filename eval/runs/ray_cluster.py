"""Starts or joins Ray, checks where its nodes are, and divides their GPUs among workers."""

import logging
import math
import os
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.request import getproxies

import psutil

from backends.errors import UserError
from backends.local.devices import ALL_GPUS
from backends.redaction import describe_error
from backends.routed.addresses import is_loopback
from eval.config import ExecutorConfig

logger = logging.getLogger(__name__)

Node = Mapping[str, Any]
"""An entry of `ray.nodes()`."""


def connect(executor: ExecutorConfig) -> Any:
    """The `ray` module, connected."""
    if not executor.address:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # On any system, this keeps Ray on loopback.
    try:
        import ray
    except ImportError as error:
        raise UserError("executor=ray needs Ray. Install it: pip install 'ray[client]>=2.61,<3'") from error
    if ray.is_initialized():
        return ray
    quiet: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    try:
        if executor.address:
            ray.init(executor.address, **quiet)
        else:
            cpus = math.ceil(executor.workers * _cpus_of(executor))
            with without_http():
                ray.init("local", num_cpus=cpus, resources={"TPU": 0}, include_dashboard=False, **quiet)
    except Exception as error:
        raise UserError(
            f"Ray could not be started or joined ({describe_error(error)}). Check executor.address."
        ) from error
    return ray


@contextmanager
def without_http() -> Iterator[None]:
    """Processes that start in this block can send no HTTP or HTTPS off this machine.

    A Ray head asks the clouds' metadata addresses where it runs, even with its dashboard and usage statistics off.
    One that `ray.init` did not start also reports to Ray's makers that they are off. Neither has a switch. With a
    proxy that names no host, `requests` fails before it opens a socket.
    """
    blocking = {"http_proxy": "http://", "https_proxy": "http://", "no_proxy": "localhost,127.0.0.1"}
    before = {name: os.environ[name] for name in blocking if name in os.environ}
    os.environ.update(blocking)
    try:
        yield
    finally:
        for name in blocking:
            del os.environ[name]
        os.environ.update(before)


def worker_environment(executor: ExecutorConfig) -> dict[str, str]:
    """Undoes `without_http` in the workers of a Ray that was started here, which must reach their models."""
    names = () if executor.address else ("http", "https", "no")
    return {f"{name}_proxy": getproxies().get(name, "") for name in names}


def other_machines(nodes: Sequence[Node]) -> set[str]:
    """An address on loopback may be the head of a cluster, or a tunnel to one, so each node is looked at."""
    here = {own.address for addresses in psutil.net_if_addrs().values() for own in addresses}
    return {
        f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']})"
        for node in nodes
        if node["NodeManagerHostname"] != socket.gethostname()
        or not (node["NodeManagerAddress"] in here or is_loopback(node["NodeManagerAddress"]))
    }


def place_workers(
    executor: ExecutorConfig, nodes: Sequence[Node], devices: Sequence[str], local_only: bool
) -> tuple[int, dict[str, Any]]:
    """How many workers to start, and Ray's options for each. `devices` are those of the run's local models."""
    if local_only and (others := other_machines(nodes)):
        raise UserError(
            f"local_only=true, but executor=ray sends images and text to other nodes of its cluster: "
            f"{', '.join(sorted(others))}. Leave executor.address out."
        )
    workers, gpus = _share_gpus(executor, [int(node["Resources"].get("GPU", 0)) for node in nodes], devices)
    options: dict[str, Any] = {"num_cpus": _cpus_of(executor), "num_gpus": gpus}
    if local_only:  # A node that joins later has not been checked.
        options["label_selector"] = {"ray.io/node-id": f"in({','.join(node['NodeID'] for node in nodes)})"}
    return workers, options


def _cpus_of(executor: ExecutorConfig) -> float:
    share = 1 if executor.address else max(1, (os.cpu_count() or 1) // executor.workers)
    return float(share if executor.cpus is None else executor.cpus)


def _share_gpus(executor: ExecutorConfig, on_nodes: Sequence[int], devices: Sequence[str]) -> tuple[int, float]:
    """Ray hides no GPU from a worker that was given none, so such workers would all load onto the first."""
    workers, on_gpu = executor.workers, [device for device in devices if device != "cpu" and device[:3] != "mps"]
    if executor.gpus is not None or not on_gpu:
        return workers, executor.gpus or 0
    # A worker numbers its own GPUs from 0.
    needed = 1 + max((int(number) for own in on_gpu if (number := own.partition(":")[2]).isdigit()), default=0)
    if not any(on_nodes):
        if set(on_gpu) != {"auto"}:
            logger.warning("Ray has no GPU now. The workers wait for the cluster to add some.")
            return workers, needed
        if executor.address:
            logger.info("Ray has no GPU now, so workers use CPUs. If it adds nodes on demand, set executor.gpus=1.")
        return workers, 0
    if needed > max(on_nodes):
        raise UserError(
            f"device=cuda:{needed - 1} needs {needed} GPUs on one node, and none has more than {max(on_nodes)}."
        )

    def fitting(each: int) -> int:
        return sum(gpus // each for gpus in on_nodes)

    sizes = range(needed, max(on_nodes) + 1) if ALL_GPUS in on_gpu else [needed]
    each = max((size for size in sizes if fitting(size) >= workers), default=needed)
    if fitting(each) < workers:
        logger.warning(
            "Ray has GPUs for %d of the %d workers, so only that many start. To let two share one, or to have the "
            "cluster add nodes, set executor.gpus.",
            fitting(each),
            workers,
        )
    return min(workers, fitting(each)), each
