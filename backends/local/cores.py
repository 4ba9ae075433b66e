"""Keeps torch's worker threads from outnumbering the cores."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_SOFT_PAUSE = 1


@contextmanager
def borrowed_cores() -> Iterator[None]:
    """For torch work outside the scheduler's thread.

    OpenMP keeps a team of workers for each thread that has ever computed. Once they outnumber the cores, GNU's
    version puts all of them to sleep between any two operations. So this thread's team is dismissed afterwards.
    """
    try:
        yield
    finally:
        with suppress(OSError, AttributeError):  # torch uses another OpenMP, or one from before version 5.
            ctypes.CDLL("libgomp.so.1").omp_pause_resource_all(_SOFT_PAUSE)
