"""Attention over many sequences packed into one row, so that no padding is ever multiplied with the weights.

Each sequence's keys and values lie in a bucket with others of like length. A bucket's sequences that add one token
share one attention call, and a sequence that adds more (a prompt, a dictated label) gets its own.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from backends.local.cpu import unfused_attention
from backends.local.kv_cache import Bucket, CacheEntry

PACKED, UNFUSED = "mccot_packed", "mccot_unfused"
# torch's CPU kernel is up to twice as fast on queries in fours and keys in whole vectors.
_QUERY_ROWS = 4
_KEY_COLUMNS = 32


class _Masks(dict[int | None, torch.Tensor]):
    """By a layer's sliding window, what to add to the scores of queries that may see up to their `horizons`."""

    def __init__(
        self, positions: torch.Tensor, horizons: torch.Tensor, columns: int, dtype: torch.dtype, device: torch.device
    ) -> None:
        self._keys = torch.arange(columns, device=device)
        self._positions, self._horizons, self._dtype = positions.to(device), horizons.to(device), dtype

    def __missing__(self, window: int | None) -> torch.Tensor:
        hidden = self._keys > self._horizons[:, None]
        if window:
            hidden |= self._keys <= self._positions[:, None] - window
        self[window] = torch.zeros_like(hidden, dtype=self._dtype).masked_fill_(hidden, -math.inf)
        return self[window]


def _columns(horizons: torch.Tensor, bucket: Bucket) -> int:
    return min(bucket.width, math.ceil((int(horizons.max()) + 1) / _KEY_COLUMNS) * _KEY_COLUMNS)


class Packing:
    """Which tokens of one forward pass belong to which sequence. Built once, and used by every layer.

    `mutual` has the runs of a sequence's tokens that see one another. All others see only what comes before them.
    """

    def __init__(
        self,
        feeds: list[tuple[CacheEntry, int]],
        dtype: torch.dtype,
        device: torch.device,
        mutual: Mapping[CacheEntry, list[range]],
        unfused: bool,
    ) -> None:
        self._attention = unfused_attention if unfused else scaled_dot_product_attention
        self._query_rows = 1 if unfused else _QUERY_ROWS
        self._several = []
        singles = defaultdict(list)
        offset = 0
        for entry, count in feeds:
            if count == 1:
                singles[entry.bucket].append((offset, entry.row, entry.length))
            else:
                positions, horizons = (torch.arange(start, entry.length + count) for start in (entry.length, 0))
                for run in mutual[entry]:
                    horizons[run.start : run.stop] = run[-1]
                masks = _Masks(positions, horizons[entry.length :], _columns(horizons, entry.bucket), dtype, device)
                self._several.append((entry, slice(offset, offset + count), masks))
            offset += count
        self._single = []
        for bucket, entries in singles.items():
            offsets, rows, positions = torch.tensor(entries).T
            by_row = torch.zeros(int(rows.max()) + 1, dtype=torch.long).index_put_((rows,), positions)
            offsets, rows, positions = (index.to(device) for index in (offsets, rows, positions))
            columns = bucket.width if unfused else _columns(by_row, bucket)  # A matrix product would copy a slice.
            self._single.append((bucket, offsets, rows, positions, _Masks(by_row, by_row, columns, dtype, device)))

    def attend(
        self,
        layer: int,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        scale: float,
        window: int | None,
    ) -> torch.Tensor:
        """All tensors are [token, head, feature]."""
        output = torch.empty_like(query, memory_format=torch.contiguous_format)
        heads, features = key.shape[1:]
        group = query.shape[1] // heads
        for bucket, offsets, rows, positions, masks in self._single:
            mask = masks[window][:, None, None]
            keys, values = bucket.states[layer, :, : len(mask), :, : mask.shape[-1]]
            keys[rows, :, positions], values[rows, :, positions] = key[offsets], value[offsets]
            queries = query.new_zeros(len(mask), heads, group + -group % self._query_rows, features)
            queries[rows, :, :group] = query[offsets].view(-1, heads, group, features)
            found = self._attention(queries, keys, values, attn_mask=mask, scale=scale)
            output[offsets] = found[rows, :, :group].flatten(1, 2)
        for entry, tokens, masks in self._several:
            mask = masks[window]
            keys, values = entry.bucket.states[layer, :, entry.row, :, : mask.shape[-1]]
            new = slice(entry.length, entry.length + len(mask))
            keys[:, new], values[:, new] = key[tokens].transpose(0, 1), value[tokens].transpose(0, 1)
            # The query heads that share a key head go through as one longer run of queries.
            queries = query[tokens].transpose(0, 1).reshape(1, heads, -1, features)
            found = self._attention(queries, keys[None], values[None], attn_mask=mask.repeat(group, 1), scale=scale)
            output[tokens] = found.reshape(heads * group, -1, features).transpose(0, 1)
        return output


def _packed_attention(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, _mask: None, **options: Any
) -> tuple[torch.Tensor, None]:
    by_token = (tensor[0].transpose(0, 1) for tensor in (query, key, value))
    scale, window = options["scaling"], options.get("sliding_window")
    return options["packing"].attend(module.layer_idx, *by_token, scale, window)[None], None


def _tower_attention(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor | None, **options: Any
) -> Any:
    """Head by head, so that the scores stay in the processor's cache."""
    if mask is not None:
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    queries, keys, values = (tensor.flatten(0, 1).contiguous() for tensor in (query, key, value))
    found = [unfused_attention(*head, None, options["scaling"]) for head in zip(queries, keys, values, strict=True)]
    return torch.stack(found).view(query.shape).transpose(1, 2), None


AttentionInterface.register(PACKED, _packed_attention)
AttentionInterface.register(UNFUSED, _tower_attention)
AttentionMaskInterface.register(UNFUSED, sdpa_mask)
