"""Faster stand-ins for a model's layers, above all linear ones whose weights are laid out once for the CPU."""

from functools import cache
from typing import Any

import torch


class PrepackedLinear(torch.nn.Module):
    """`torch.nn.Linear` reorders its weights on every call, which costs as much as a small batch."""

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        self._packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), 64)
        self._bias = linear.bias

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        outputs: torch.Tensor = torch.ops.mkldnn._linear_pointwise(inputs, self._packed, self._bias, "none", [], "")
        return outputs


class FusedNorm(torch.nn.Module):
    """Llama's RMS norm in one kernel instead of six."""

    def __init__(self, norm: Any) -> None:
        super().__init__()
        self._weight, self._epsilon = norm.weight, norm.variance_epsilon

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.rms_norm(inputs, self._weight.shape, self._weight, self._epsilon)


@cache
def _can_pack(dtype: torch.dtype) -> bool:
    """The operators are torch's private ones, so they are tried first. Any release may drop or change them."""
    try:
        if dtype == torch.bfloat16 and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
            return False
        # Small whole numbers, with which every precision is exact.
        numbers = (torch.arange(24 * 16) % 7 - 3).to(dtype)
        linear = torch.nn.Linear(16, 24, device="meta")
        linear.weight, linear.bias = torch.nn.Parameter(numbers.view(24, 16)), torch.nn.Parameter(numbers[:24])
        inputs = numbers[5:53].view(1, 3, 16)
        with torch.no_grad():
            return torch.equal(PrepackedLinear(linear)(inputs), linear(inputs))
    except Exception:
        return False


def _gains_by_packing(weight: torch.Tensor) -> bool:
    if weight.device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return False
    if weight.dtype == torch.float32:
        return torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512") and _can_pack(weight.dtype)
    return weight.dtype == torch.bfloat16 and _can_pack(weight.dtype)


def prepack(module: torch.nn.Module) -> torch.nn.Module:
    """`module` with its linear layers and norms replaced, where the hardware gains by it."""
    if type(module) is torch.nn.Linear and _gains_by_packing(module.weight):
        return PrepackedLinear(module)
    if type(module).__name__ == "LlamaRMSNorm":
        return FusedNorm(module)
    for name, child in module.named_children():
        setattr(module, name, prepack(child))
    return module


def release_files(model: torch.nn.Module) -> None:
    """Copy the weights that were not packed. While one is mapped from its file, the whole file stays in memory."""
    if any(isinstance(part, PrepackedLinear) for part in model.modules()):
        for parameter in model.parameters():
            parameter.data = parameter.data.clone()
