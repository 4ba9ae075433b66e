import os
import platform
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from backends.local.cpu import releasing_threads

FAULTS_OF_A_SECOND_BLOCK = """
import resource
from backends.local.cpu import keep_freed_memory
keep_freed_memory()
faults = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_minflt
fill = lambda: [b"x" * 2**23 for _ in range(24)] and None
fill()
before = faults()
fill()
print(faults() - before)
"""


def faults(**own):
    others = {name: value for name, value in os.environ.items() if not name.startswith(("MALLOC_", "GLIBC_"))}
    return int(subprocess.check_output([sys.executable, "-c", FAULTS_OF_A_SECOND_BLOCK], env=others | own))


@pytest.mark.slow
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the setting is glibc's")
def test_freed_memory_is_used_again_unless_the_user_tunes_the_allocator():
    assert faults() < 20 < faults(MALLOC_TRIM_THRESHOLD_="131072")


@pytest.mark.skipif(sys.platform != "linux" or torch.get_num_threads() < 2, reason="needs GNU OpenMP and two cores")
def test_a_threads_workers_are_dismissed_and_it_can_compute_again():
    def threads():
        return {task.name for task in Path("/proc/self/task").iterdir()}

    with releasing_threads():
        torch.ones(2**20).sum()
    before = threads()
    with releasing_threads():
        assert torch.ones(2**20).sum() == 2**20
        workers = threads() - before
    time.sleep(0.1)
    assert workers and not workers & threads()
