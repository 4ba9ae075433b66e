"""Keeps freed memory in the process, since a model on the CPU asks for the same amounts again in every layer.

By default glibc returns large blocks to the system at once, and each page of the next block then costs a fault.
"""

import ctypes
import os
import platform
from functools import cache

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3
_OPTIONS = {_MMAP_THRESHOLD: 32 * 2**20, _TRIM_THRESHOLD: 2**30, _TOP_PAD: 64 * 2**20}
_OWN_CHOICES = ("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_", "MALLOC_TOP_PAD_", "GLIBC_TUNABLES")


@cache
def keep_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc" and not any(name in os.environ for name in _OWN_CHOICES):
        for option, value in _OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)
