"""Linear layers that multiply whole numbers of 8 bits, for which newer x86 CPUs have instructions (VNNI)."""

import math
from functools import cache
from typing import Any

import torch

from backends.errors import UserError

_LARGEST_WEIGHT = 63
"""A CPU without VNNI adds two products in 16 bits, which larger weights would overflow."""
_LARGEST_INPUT, _ZERO = 127, 128
_BLOCK = 32


class Int8Linear(torch.nn.Module):
    """Each row of the weights has a scale of its own, and so has each token, whatever else is in its batch."""

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        weight = _spread(linear.weight.detach())
        self._scales = _largest(weight)[:, 0] / _LARGEST_WEIGHT
        rounded = (weight / self._scales[:, None]).round_().to(torch.int8)
        self._packed = torch.ops.onednn.qlinear_prepack(rounded, [64, linear.in_features])
        self._zeros = torch.zeros(linear.out_features, dtype=torch.long)
        self._bias = linear.bias

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        rows = _spread(inputs)
        scales = _largest(rows) / _LARGEST_INPUT
        rounded = rows.div_(scales).add_(_ZERO + 0.5).to(torch.uint8)
        outputs: torch.Tensor = torch.ops.onednn.qlinear_pointwise(
            rounded, 1.0, _ZERO, self._packed, self._scales, self._zeros, None, 1.0, 0, torch.float32, "none", [], ""
        ).mul_(scales)
        if self._bias is not None:
            outputs += self._bias
        return outputs.to(inputs.dtype).view(*inputs.shape[:-1], -1)


def _spread(features: torch.Tensor) -> torch.Tensor:
    """As rows, with each block of features rotated. Products of two such rows stay the same.

    A few features of a language model are far larger than the rest, which would otherwise be rounded to almost nothing.
    """
    width = features.shape[-1]
    block = math.gcd(width, _BLOCK)
    return (features.reshape(-1, block).float() @ _hadamard(block)).view(-1, width)


@cache
@torch.inference_mode(False)
def _hadamard(side: int) -> torch.Tensor:
    return (
        torch.tensor([[(-1) ** (row & column).bit_count() for column in range(side)] for row in range(side)])
        / side**0.5
    )


def _largest(rows: torch.Tensor) -> torch.Tensor:
    return rows.abs().amax(1, keepdim=True).clamp_(min=1e-20)


def check_usable(device: str, rounded_already: bool) -> None:
    if rounded_already:
        raise UserError(
            "int8 needs weights that are not rounded yet. Drop it, or drop bits or the quantized checkpoint"
        )
    if device != "cpu":
        raise UserError(f"int8 is for the CPU, and this model would run on {device}. On a GPU, use bits=8 instead")
    if not _works():
        raise UserError("int8 needs an x86 processor with AVX2, and a torch with oneDNN's operators. Drop the setting")


def round_language_model(model: Any) -> None:
    """Rounding the vision tower or the output layer costs accuracy, and saves little."""
    head = model.get_output_embeddings()
    for parent in list(model.get_decoder().modules()):
        for name, child in parent.named_children():
            if type(child) is torch.nn.Linear and child is not head:
                setattr(parent, name, Int8Linear(child))


def _works() -> bool:
    """The operators are torch's private ones, so they are tried first, on the numbers most likely to overflow."""
    linear = torch.nn.Linear(64, 16, bias=False, device="meta")
    flat = (torch.arange(64) % _BLOCK == 0).float()  # Once it is spread.
    linear.weight = torch.nn.Parameter(flat * torch.arange(-8, 8)[:, None])
    inputs = flat * torch.tensor([[3], [-1]])
    try:
        with torch.no_grad():
            right = torch.allclose(Int8Linear(linear)(inputs), linear(inputs), rtol=1e-4)
    except Exception:
        return False
    return right and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
