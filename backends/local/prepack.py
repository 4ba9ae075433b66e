"""Linear layers whose weights are laid out once for the CPU's matrix kernels."""

import torch


class PrepackedLinear(torch.nn.Module):
    """`torch.nn.Linear` reorders its bfloat16 weights on every call, which takes as long as multiplying a small batch."""

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        self._packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), 64)
        self._bias = linear.bias

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        outputs: torch.Tensor = torch.ops.mkldnn._linear_pointwise(inputs, self._packed, self._bias, "none", [], "")
        return outputs


def prepack(module: torch.nn.Module) -> torch.nn.Module:
    """`module` with its linear layers replaced, where the hardware gains by it."""
    if type(module) is torch.nn.Linear:
        suitable = module.weight.device.type == "cpu" and module.weight.dtype == torch.bfloat16
        if suitable and torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported():
            return PrepackedLinear(module)
    for name, child in module.named_children():
        setattr(module, name, prepack(child))
    return module
