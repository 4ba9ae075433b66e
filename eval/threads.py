"""Runs work on many items at a time."""

import contextvars
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")
Output = TypeVar("Output")


def concurrently(
    work: Callable[[Item], Output],
    items: Iterable[Item],
    width: int,
    halts: Callable[[Output], object] = lambda _: False,
) -> Iterator[Output]:
    """Outputs as they finish, with `width` items in flight. After one that `halts`, no further item is begun."""
    waiting = iter(items)
    running: set[Future[Output]] = set()
    pool = ThreadPoolExecutor(width)
    try:
        while True:
            for item in islice(waiting, width - len(running)):
                running.add(pool.submit(contextvars.copy_context().run, work, item))
            if not running:
                return
            finished, running = wait(running, return_when=FIRST_COMPLETED)
            for future in finished:
                if halts(future.result()):
                    waiting = iter(())
                yield future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
