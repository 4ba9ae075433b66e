"""The progress bar of a run."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm


@contextmanager
def progress_bar(total: int, done: int, counters: Callable[[], dict[str, int]]) -> Iterator[tqdm]:
    """Batched questions finish together after a long wait, so `counters` are shown to be moving meanwhile."""
    interval = 1 if sys.stderr.isatty() else 20
    finished = threading.Event()
    with tqdm(desc="Answering", total=total, initial=done, unit="question", mininterval=interval, smoothing=0) as bar:

        def refresh() -> None:
            while not finished.wait(interval):
                bar.set_postfix({name: value for name, value in counters().items() if value})

        threading.Thread(target=refresh, daemon=True).start()
        try:
            yield bar
        finally:
            finished.set()
