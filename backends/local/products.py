"""Attention as two matrix products, for a CPU on which torch's fused kernel does not use the bfloat16 instructions."""

from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

_IN_TOWERS = "mccot_products"
_MILD = {"llama", "smollm3", "idefics3_vision", "smolvlm_vision"}
"""Scores are rounded to 16 bits, as in transformers' eager attention. That harms models with large ones, like Qwen2."""
_MOST_SCORES = 2**24
_ONLY_AMD_HAS = "sse4a"
"""On Intel's processors the fused kernel is the faster."""


def gains_by_products(config: Any, dtype: torch.dtype, device: torch.device) -> bool:
    if device.type != "cpu" or dtype != torch.bfloat16 or type(config).model_type not in _MILD:
        return False
    features = torch.cpu.get_capabilities()
    return bool(features.get("avx512_bf16") and features.get(_ONLY_AMD_HAS))


def by_products(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, attn_mask: torch.Tensor | None, scale: float | None
) -> torch.Tensor:
    """`scaled_dot_product_attention`, with a mask that is added. It remains for scores too many to hold at once."""
    if query.shape[:-1].numel() * key.shape[-2] > _MOST_SCORES:
        return scaled_dot_product_attention(query, key, value, attn_mask=attn_mask, scale=scale)
    scores = (query * (query.shape[-1] ** -0.5 if scale is None else scale)) @ key.mT
    if attn_mask is not None:
        scores += attn_mask
    return scores.softmax(-1) @ value


def speed_up_tower(model: Any) -> None:
    config = getattr(model.config, "vision_config", None)
    if config and gains_by_products(config, model.dtype, model.device):
        config._attn_implementation = _IN_TOWERS


def _tower_attention(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor | None, **options: Any
) -> tuple[torch.Tensor, None]:
    if mask is not None:
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    return by_products(query, key, value, None, options.get("scaling")).transpose(1, 2), None


AttentionInterface.register(_IN_TOWERS, _tower_attention)
AttentionMaskInterface.register(_IN_TOWERS, sdpa_mask)
