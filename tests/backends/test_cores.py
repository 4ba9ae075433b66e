import sys
import time
from pathlib import Path

import pytest
import torch

from backends.local.cores import borrowed_cores


@pytest.mark.skipif(sys.platform != "linux" or torch.get_num_threads() < 2, reason="needs GNU OpenMP and two cores")
def test_a_threads_workers_are_dismissed_and_it_can_compute_again():
    def threads():
        return {task.name for task in Path("/proc/self/task").iterdir()}

    with borrowed_cores():
        torch.ones(2**20).sum()
    before = threads()
    with borrowed_cores():
        assert torch.ones(2**20).sum() == 2**20
        workers = threads() - before
    time.sleep(0.1)
    assert workers and not workers & threads()
