"""Arithmetic in float32 on weights that stay in their checkpoint's 16 bits. Wider copies would hold nothing more."""

from typing import Any

import torch

_TILE = 2**18
"""Weights for each thread of a CPU. In float32, that many stay in its cache until they are multiplied."""


class WidenedLinear(torch.nn.Module):
    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        self._weight, self._bias = linear.weight.detach(), linear.bias

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        height, width = self._weight.shape
        rows = max(64, _TILE * torch.get_num_threads() // width // 64 * 64) if inputs.is_cpu else height
        # With the weights on the left, the few columns of a batch are what the matrix library repacks.
        columns = inputs.reshape(-1, width).T
        tile, outputs = inputs.new_empty(min(rows, height), width), inputs.new_empty(height, columns.shape[1])
        for weights, products in zip(self._weight.split(rows), outputs.split(rows), strict=True):
            torch.mm(tile[: len(weights)].copy_(weights), columns, out=products)
        outputs = outputs.T.contiguous().view(*inputs.shape[:-1], height)
        return outputs if self._bias is None else outputs.add_(self._bias)


class WidenedEmbedding(torch.nn.Module):
    def __init__(self, embedding: torch.nn.Embedding) -> None:
        super().__init__()
        self._weight = embedding.weight.detach()

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self._weight[tokens].float()


def widened(model: Any) -> Any:
    tokens = model.get_input_embeddings()
    for name, module in list(model.named_modules()):
        if type(module) is torch.nn.Linear:
            model.set_submodule(name, WidenedLinear(module))
        elif module is tokens and type(module) is torch.nn.Embedding:
            model.set_submodule(name, WidenedEmbedding(module))
    return model.float()
