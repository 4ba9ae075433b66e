"""What the scheduler needs from a way of batching."""

import re
from abc import ABC, abstractmethod
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, field

import torch

from backends.calls import Call, Reply
from backends.errors import CallFailed
from backends.local.checkpoint import Checkpoint
from backends.local.devices import MEMORY_ADVICE

_LEAST_PATIENCE, _MOST_PATIENCE = 3, 48
"""After running out of memory: how many batches' worth of calls must succeed before the batch is doubled again."""
_OUT_OF_MEMORY = re.compile(
    "out of ?memory|(?:can't|cannot|failed to|could not) allocate|(?:not enough|insufficient) memory"
    "|alloc(?:ation)?_failed|bad_alloc|invalid buffer size",
    re.IGNORECASE,
)
"""The CPU, MPS, cuBLAS and cuDNN each raise a plain RuntimeError, in words of their own."""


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
        self.partly_done = 0.0
        """The calls under way, each counted by the share of its tokens that are read or written."""
        self._largest = batch_size
        self._patience = _LEAST_PATIENCE
        self._successes = 0
        self._regrown = False

    @property
    def load(self) -> int:
        """Calls waiting or under way."""
        return len(self.waiting)

    @abstractmethod
    def step(self) -> None:
        """Do a piece of work, and settle the futures of the calls that it finishes."""

    def release(self) -> None:  # noqa: B027
        """Free all memory but the weights. No call is lost. Only between two steps."""

    def finish(self, job: Job, reply: Reply) -> None:
        self._successes += 1
        if self.batch_size < self._largest and self._successes >= self._patience * self.batch_size:
            self.batch_size, self._successes, self._regrown = min(self._largest, 2 * self.batch_size), 0, True
        job.future.set_result(reply)

    def recover(self, jobs: list[Job], error: Exception) -> None:
        """After a failed batch: halve it for a while if memory ran out, and otherwise let the bad call fail alone."""
        jobs, cramped = [job for job in jobs if not job.future.done()], out_of_memory(error)
        # A lone call that ran out of memory gets a second try, since the caches have just been emptied.
        if len(jobs) == 1 and (jobs[0].alone or not cramped):
            if cramped:
                self.batch_size = self._largest  # This call was too large, and not its batch.
            hint = f". {MEMORY_ADVICE}, or lower image.max_side" if cramped else ""
            failure = error if isinstance(error, CallFailed) else CallFailed("error", f"{repr(error)[:400]}{hint}")
            jobs[0].future.set_exception(failure)
            return
        if len(jobs) > 1 and cramped:
            if self._regrown:
                self._patience = min(_MOST_PATIENCE, 2 * self._patience)
            self.batch_size, self._successes, self._regrown = len(jobs) // 2, 0, False
        else:
            for job in jobs:
                job.alone = True
        self.waiting.extendleft(reversed(jobs))


def out_of_memory(error: Exception) -> bool:
    return isinstance(error, (torch.OutOfMemoryError, MemoryError)) or bool(_OUT_OF_MEMORY.search(str(error)))
