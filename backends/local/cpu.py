"""What makes a model faster on the CPU: packed weights, unfused attention, reused memory and few threads."""

import ctypes
import mmap
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import torch

from backends.local.devices import is_amd_with_bfloat16

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3
_MALLOC_OPTIONS = {_MMAP_THRESHOLD: 32 * 2**20, _TRIM_THRESHOLD: 2**30, _TOP_PAD: 64 * 2**20}
_SOFT_PAUSE = 1
_SMALL_SCORES = {"llama", "smollm3", "idefics3_vision", "smolvlm_vision"}
"""Unfused attention rounds its scores to 16 bits. That harms models with large ones, such as Qwen2."""
_MOST_SCORES = 2**24


class PackedLinear(torch.nn.Module):
    """`torch.nn.Linear` reorders its weights on every call, which costs as much as a small batch."""

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        self._packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), 64)
        self._bias = linear.bias

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        outputs: torch.Tensor = torch.ops.mkldnn._linear_pointwise(inputs, self._packed, self._bias, "none", [], "")
        return outputs


class FusedNorm(torch.nn.Module):
    """Llama's RMS norm through torch's own, which takes half the time."""

    def __init__(self, norm: Any) -> None:
        super().__init__()
        self._weight, self._epsilon = norm.weight, norm.variance_epsilon

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.rms_norm(inputs, self._weight.shape, self._weight, self._epsilon)


@cache
def _can_pack(dtype: torch.dtype) -> bool:
    """The operators are torch's private ones, so they are tried first. Any release may drop or change them."""
    numbers = (torch.arange(24 * 16) % 7 - 3).to(dtype)  # With these, every precision is exact.
    linear = torch.nn.Linear(16, 24, device="meta")
    linear.weight, linear.bias = torch.nn.Parameter(numbers.view(24, 16)), torch.nn.Parameter(numbers[:24])
    inputs = numbers[5:53].view(1, 3, 16)
    with suppress(Exception), torch.no_grad():
        gains = dtype != torch.float16 and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        return gains and torch.equal(PackedLinear(linear)(inputs), linear(inputs))
    return False


def speed_up(model: Any) -> None:
    """Replace the model's linear layers and norms, where the hardware gains by it."""
    head, packed = model.get_output_embeddings(), False
    for name in [name for name, _ in model.named_modules()]:  # Each layer is freed as soon as it is replaced.
        module = model.get_submodule(name)
        if type(module) is torch.nn.Linear and module.weight.is_cpu and _can_pack(module.weight.dtype):
            model.set_submodule(name, PackedLinear(module))
            packed = True
            if module is not head:  # Its weights may also be the embeddings.
                _discard(module.weight)
        elif type(module).__name__ == "LlamaRMSNorm":
            model.set_submodule(name, FusedNorm(module))
    if packed:  # While one weight is mapped from its file, the whole file stays mapped.
        for parameter in model.parameters():
            parameter.data = parameter.data.clone()


def _discard(weight: torch.Tensor) -> None:
    """The pages of a weight that was read from its mapped file would stay in the process until all are packed."""
    skipped = -weight.data_ptr() % mmap.PAGESIZE
    length = (weight.nbytes - skipped) // mmap.PAGESIZE * mmap.PAGESIZE
    if platform.system() == "Linux" and weight.is_contiguous() and length > 0:
        start = ctypes.c_void_p(weight.data_ptr() + skipped)
        ctypes.CDLL(None).madvise(start, ctypes.c_size_t(length), mmap.MADV_DONTNEED)


def is_faster_unfused(config: Any, model: Any) -> bool:
    """On AMD's CPUs, torch's fused attention takes twice as long in bfloat16 as two matrix products."""
    suits = model.device.type == "cpu" and model.dtype == torch.bfloat16 and type(config).model_type in _SMALL_SCORES
    return suits and is_amd_with_bfloat16()


def unfused_attention(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, attn_mask: torch.Tensor | None, scale: float
) -> torch.Tensor:
    """As `scaled_dot_product_attention`, which remains for scores too many to hold at once."""
    if query.shape[:-1].numel() * key.shape[-2] > _MOST_SCORES:
        return torch.nn.functional.scaled_dot_product_attention(query, key, value, attn_mask=attn_mask, scale=scale)
    scores = (query * scale) @ key.mT
    return (scores if attn_mask is None else scores.add_(attn_mask)).softmax(-1) @ value


def keep_freed_memory() -> None:
    """glibc returns large blocks to the system at once, and each page of the next layer's then costs a fault."""
    if platform.libc_ver()[0] == "glibc" and not {"MALLOC_TRIM_THRESHOLD_", "GLIBC_TUNABLES"} & os.environ.keys():
        for option, value in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)


def return_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def releasing_threads() -> Iterator[None]:
    """For torch work outside the scheduler's thread.

    OpenMP keeps a team of workers for each thread that has ever computed. Once they outnumber the cores, GNU's
    version puts all of them to sleep between any two operations. So this thread's team is dismissed afterwards.
    """
    try:
        yield
    finally:
        with suppress(OSError, AttributeError):  # torch uses another OpenMP, or one from before version 5.
            ctypes.CDLL("libgomp.so.1").omp_pause_resource_all(_SOFT_PAUSE)
