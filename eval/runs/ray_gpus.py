"""Divides a cluster's GPUs among Ray's workers."""

import logging
from collections.abc import Sequence

from backends.local.devices import ALL_GPUS

logger = logging.getLogger(__name__)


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
