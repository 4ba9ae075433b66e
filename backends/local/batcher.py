"""What the scheduler needs from a way of batching."""

from abc import ABC, abstractmethod
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, field

import torch

from backends.calls import Call, Reply
from backends.errors import CallFailed
from backends.local.checkpoint import Checkpoint


@dataclass(eq=False)
class Job:
    call: Call
    future: Future[Reply] = field(default_factory=Future)
    alone: bool = False
    """Its batch failed, so it is tried by itself to find the culprit."""


class Batcher(ABC):
    """A queue of calls to one model. Only the scheduler's thread calls `step`."""

    def __init__(self, checkpoint: Checkpoint, batch_size: int) -> None:
        self.checkpoint = checkpoint
        self.batch_size = batch_size
        self.waiting: deque[Job] = deque()

    @property
    def load(self) -> int:
        """Calls waiting or under way."""
        return len(self.waiting)

    @abstractmethod
    def step(self) -> None:
        """Do a piece of work, and settle the futures of the calls that it finishes."""

    def recover(self, jobs: list[Job], error: Exception) -> None:
        """After a failed batch: halve it if memory ran out, and otherwise let the bad call fail alone."""
        jobs = [job for job in jobs if not job.future.done()]
        if len(jobs) == 1:
            hint = ". Choose a smaller model or dtype, or lower image.max_side" if out_of_memory(error) else ""
            failure = error if isinstance(error, CallFailed) else CallFailed("error", f"{error!r}{hint}")
            jobs[0].future.set_exception(failure)
            return
        if jobs and out_of_memory(error):
            self.batch_size = max(1, len(jobs) // 2)
        else:
            for job in jobs:
                job.alone = True
        self.waiting.extendleft(reversed(jobs))


def out_of_memory(error: Exception) -> bool:
    # Only CUDA has an exception class for it. The CPU and MPS allocators raise RuntimeError.
    words = ("out of memory", "can't allocate memory")
    return isinstance(error, (torch.OutOfMemoryError, MemoryError)) or any(word in str(error) for word in words)
