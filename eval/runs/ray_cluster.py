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
            cpus = math.ceil(executor.workers * cpus_of(executor))
            with without_http():
                ray.init("local", num_cpus=cpus, resources={"TPU": 0}, include_dashboard=False, **quiet)
    except Exception as error:
        raise UserError(
            f"Ray could not be started or joined ({describe_error(error)}). Check executor.address."
        ) from error
    return ray


@contextmanager
def without_http() -> Iterator[None]:
    """Processes that start in this block can send no plain HTTP off this machine.

    A Ray head asks the clouds' metadata addresses where it runs, even with its dashboard and usage statistics off,
    and has no switch for that. With a proxy that names no host, `requests` fails before it opens a socket.
    """
    blocking = {"http_proxy": "http://", "no_proxy": "localhost,127.0.0.1"}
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
    return {} if executor.address else {f"{name}_proxy": getproxies().get(name, "") for name in ("http", "no")}


def check_nodes(nodes: Sequence[Node], local_only: bool) -> bool:
    """Whether any is another machine. An address on loopback may be the head of a cluster, or a tunnel to one."""
    here = {own.address for addresses in psutil.net_if_addrs().values() for own in addresses}
    others = {
        f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']})"
        for node in nodes
        if node["NodeManagerHostname"] != socket.gethostname()
        or not (node["NodeManagerAddress"] in here or is_loopback(node["NodeManagerAddress"]))
    }
    leaving = f"executor=ray sends images and text to other nodes of its cluster: {', '.join(sorted(others))}"
    if others and local_only:
        raise UserError(f"local_only=true, but {leaving}. Leave executor.address out.")
    if others:
        logger.warning("Leaves this machine: %s.", leaving)
    return bool(others)


def cpus_of(executor: ExecutorConfig) -> float:
    share = 1 if executor.address else max(1, (os.cpu_count() or 1) // executor.workers)
    return float(share if executor.cpus is None else executor.cpus)


def share_gpus(workers: int, wanted: float | None, present: float, devices: Sequence[str]) -> tuple[int, float]:
    """How many workers to start, and the GPUs of each. `devices` are those of the run's local models.

    Ray hides no GPU from a worker that was given none. So workers that outnumber the GPUs would all load their
    models onto the first.
    """
    on_gpu = [device for device in devices if device not in ("cpu", "mps")]
    if wanted is not None or not on_gpu or present < 1:
        return workers, wanted or 0
    # A worker numbers its own GPUs from 0.
    numbers = [int(number) for device in on_gpu if (number := device.partition(":")[2]).isdigit()]
    each = max(1 + max(numbers, default=0), int(present // workers) if ALL_GPUS in on_gpu else 1)
    fitting = max(1, int(present // each))
    if fitting < workers:
        logger.warning(
            "Ray has GPUs for %d of the %d workers, so only that many start. To let two share one, set "
            "executor.gpus=0.5.",
            fitting,
            workers,
        )
    return min(workers, fitting), each
