"""The bound on the bytes of images under way."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from backends.errors import UserError
from backends.imaging.images import Scan
from backends.imaging.memory_budget import MemoryBudget


def load(path, mask):
    if path == "bad":
        raise UserError("unreadable")
    return Scan("x" * 100, {})


def test_large_images_take_turns_and_neither_pairs_nor_failures_block_the_budget():
    budget, inside, counts = MemoryBudget(load, limit=150), set(), []

    def ask(number):
        with budget.scans() as scans, suppress(UserError):
            scans("bad" if number % 5 == 0 else f"{number}a")
            inside.add(number)
            scans(f"{number}b")
            time.sleep(0.005)
            counts.append(len(inside))
            inside.remove(number)

    with ThreadPoolExecutor(30) as pool:
        list(pool.map(ask, range(30), timeout=60))
    assert len(counts) == 24 and max(counts) <= 3


def test_the_questions_about_one_image_go_together_however_large_it_is():
    budget, together = MemoryBudget(load, limit=1), threading.Barrier(8, timeout=60)

    def ask(_):
        with budget.scans() as scans:
            scans("a")
            return together.wait()

    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(ask, range(8))) == list(range(8))
