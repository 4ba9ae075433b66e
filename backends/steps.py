"""The record of a model call, and its collection across threads."""

import contextvars
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from backends.budget import total
from backends.calls import NEXT_REPLY, Reply
from backends.errors import StopRun

Item = TypeVar("Item")
Output = TypeVar("Output")


@dataclass
class Step:
    """One stage. It counts as one call however it was decoded."""

    stage: str
    specialist: str | None
    role: str
    prompt: str = ""
    reply: str = ""
    input_tokens: int = 0
    output_tokens: int = 0
    seconds: float = 0.0
    cached: bool = False
    truncated: bool = False
    shortened: bool = False
    """Supporting material was cut so that the prompt fits the model's context."""
    outcome: str = "ok"
    """`ok`, `stopped`, or one of `CallFailed`'s outcomes."""
    cost: float | None = 0.0
    paid: float | None = 0.0
    """See `Reply.cost` and `Reply.paid`."""
    started: float = 0.0
    confidence: float | None = None
    note: str | None = None
    sampled: bool = False
    """See `Reply.sampled`."""
    probability: float | None = None
    """Of yes."""
    unfinished: bool = False
    """The limit cut its answer before it concluded."""
    model: str | None = None
    fingerprint: str | None = None
    cache_keys: list[str] = field(default_factory=list)
    """Where its replies are cached, so that they can be deleted with the run."""

    def add(self, reply: Reply) -> None:
        """Count one of the step's requests."""
        self.cached = reply.cached and (self.cached or not self.reply)
        self.reply = self.reply + NEXT_REPLY + reply.text if self.reply else reply.text
        self.input_tokens += reply.input_tokens
        self.output_tokens += reply.output_tokens
        self.cost, self.paid = total((self.cost, reply.cost)), total((self.paid, reply.paid))
        self.truncated |= reply.truncated
        self.sampled |= reply.sampled
        self.cache_keys += filter(None, [reply.cache_key])
        self.confidence, self.model, self.fingerprint = reply.confidence, reply.model, reply.fingerprint

    def fail(self, error: Exception) -> None:
        self.outcome = "stopped" if isinstance(error, StopRun) else getattr(error, "outcome", "error")
        self.cached = False
        # Equal calls in flight share one error, and only one of them was billed.
        self.paid = total((self.paid, vars(error).pop("paid", 0.0)))


_sinks: contextvars.ContextVar[tuple[list[Step], ...]] = contextvars.ContextVar("step_sinks", default=())
_watcher: contextvars.ContextVar[Callable[[Step], None] | None] = contextvars.ContextVar("step_watcher", default=None)
retry_watcher = contextvars.ContextVar[Callable[[int, str], None]]("retry_watcher", default=lambda number, error: None)


@contextmanager
def recording(watch: Callable[[Step], None] | None = None) -> Iterator[list[Step]]:
    """Collect the steps made inside the block. `watch` is called with each as it finishes."""
    steps: list[Step] = []
    with _setting(_sinks, (*_sinks.get(), steps)), _setting(_watcher, watch or _watcher.get()):
        yield steps


def watching(watch: Callable[[Step], None]) -> AbstractContextManager[None]:
    """As `recording`, but no step is kept."""
    return _setting(_watcher, watch)


def watching_retries(watch: Callable[[int, str], None]) -> AbstractContextManager[None]:
    """`watch` gets the number and the error of each failed try, before the wait. If it raises, the call ends."""
    return _setting(retry_watcher, watch)


@contextmanager
def _setting(variable: contextvars.ContextVar[Item], value: Item) -> Iterator[None]:
    before = variable.set(value)
    try:
        yield
    finally:
        variable.reset(before)


def record(step: Step) -> None:
    for sink in _sinks.get():
        sink.append(step)
    if watch := _watcher.get():
        watch(step)


def annotate(note: str) -> None:
    """Put a remark on the latest step, such as a fallback that its reply forced."""
    if (sinks := _sinks.get()) and sinks[-1]:
        step = sinks[-1][-1]
        step.note = f"{step.note} {note}" if step.note else note


def side_by_side(work: Callable[[Item], Output], items: Sequence[Item]) -> list[Output]:
    """Run `work` on all items at once. Results and recorded steps keep the items' order."""
    if len(items) <= 1:
        return [work(item) for item in items]
    branches: list[list[Step]] = [[] for _ in items]

    def branch(item: Item, steps: list[Step]) -> Output:
        _sinks.set((steps,))
        return work(item)

    with ThreadPoolExecutor(len(items)) as pool:
        # A copied context carries DSPy's settings, and with them an optimiser's trace, into the thread.
        futures = [
            pool.submit(contextvars.copy_context().run, branch, item, steps)
            for item, steps in zip(items, branches, strict=True)
        ]
    for sink in _sinks.get():
        sink.extend(step for steps in branches for step in steps)
    return [future.result() for future in futures]
