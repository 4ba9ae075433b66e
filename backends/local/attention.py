"""Attention over many sequences packed into one row, so that no padding is ever multiplied with the weights.

Each sequence's keys and values lie on a shelf with others of like length. A shelf's sequences that add one token share
one attention call, and a sequence that adds more (a prompt, a dictated label) gets its own.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

IMPLEMENTATION = "mccot_packed"
# torch's CPU kernel is up to twice as fast on queries in fours and keys in whole vectors.
_QUERY_ROWS = 4
_KEY_COLUMNS = 32


@dataclass(eq=False)
class Place:
    """Where one sequence's keys and values lie."""

    shelf: "Shelf"
    row: int
    length: int = 0

    def span(self, start: int, end: int) -> torch.Tensor:
        return self.shelf.states[:, :, self.row, :, start:end]


class Shelf:
    """Keys and values as [layer, key or value, row, head, position, feature], with the rows in use at the front."""

    def __init__(self, empty: torch.Tensor) -> None:
        self.states = empty
        self.width = empty.shape[4]
        self.places: list[Place] = []

    def make_room(self) -> int:
        layers, _, rows, *rest = self.states.shape
        if len(self.places) == rows:
            # Zeros, because a masked position still spreads a NaN.
            grown = self.states.new_zeros(layers, 2, rows + max(1, rows // 2), *rest)
            grown[:, :, :rows] = self.states
            self.states = grown
        return len(self.places)

    def vacate(self, row: int) -> None:
        last = self.places.pop()
        if row < len(self.places):
            self.states[:, :, row, :, : last.length] = self.states[:, :, len(self.places), :, : last.length]
            self.places[row], last.row = last, row
        if len(self.places) <= self.states.shape[2] // 3:
            self.states = self.states[:, :, : len(self.places) * 3 // 2].clone()


class Shelves:
    def __init__(self, config: Any, dtype: torch.dtype, device: torch.device) -> None:
        heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
        features = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        self._token = torch.zeros(config.num_hidden_layers, 2, 1, heads, 1, features, dtype=dtype, device=device)
        self.bytes_per_token = self._token.nbytes
        self._shelves: dict[int, Shelf] = {}

    @property
    def bytes_in_use(self) -> int:
        return self.bytes_per_token * sum(shelf.width * len(shelf.places) for shelf in self._shelves.values())

    def add(self, length: int) -> Place:
        shelf = self._shelf_for(length)
        shelf.places.append(Place(shelf, shelf.make_room()))
        return shelf.places[-1]

    def widen(self, place: Place, length: int) -> None:
        """Move a sequence that is outgrowing its shelf."""
        if length <= place.shelf.width:
            return
        shelf = self._shelf_for(length)
        row = shelf.make_room()
        shelf.states[:, :, row, :, : place.length] = place.span(0, place.length)
        place.shelf.vacate(place.row)
        place.shelf, place.row = shelf, row
        shelf.places.append(place)

    def clear(self) -> None:
        self._shelves.clear()

    def _shelf_for(self, length: int) -> Shelf:
        power = 2 ** math.ceil(math.log2(max(length, 128)))
        width = power * 3 // 4 if 128 < length <= power * 3 // 4 else power
        if width not in self._shelves:
            layers, _, _, heads, _, features = self._token.shape
            self._shelves[width] = Shelf(self._token.new_zeros(layers, 2, 0, heads, width, features))
        return self._shelves[width]


class Packing:
    """Which tokens of one forward pass belong to which sequence. Built once, and used by every layer."""

    def __init__(self, feeds: list[tuple[Place, int]], dtype: torch.dtype, device: torch.device) -> None:
        def mask(positions: torch.Tensor, width: int) -> torch.Tensor:
            columns = min(width, math.ceil((int(positions.max()) + 1) / _KEY_COLUMNS) * _KEY_COLUMNS)
            hidden = torch.arange(columns) > positions[:, None]
            return torch.zeros(hidden.shape, dtype=dtype).masked_fill_(hidden, -math.inf).to(device)

        self._several = []
        singles = defaultdict(list)
        offset = 0
        for place, count in feeds:
            if count == 1:
                singles[place.shelf].append((offset, place.row, place.length))
            else:
                positions = torch.arange(place.length, place.length + count)
                self._several.append((place, slice(offset, offset + count), mask(positions, place.shelf.width)))
            offset += count
        self._single = []
        for shelf, entries in singles.items():
            offsets, rows, positions = torch.tensor(entries).T
            by_row = torch.zeros(int(rows.max()) + 1, dtype=torch.long).index_put_((rows,), positions)
            offsets, rows, positions = (index.to(device) for index in (offsets, rows, positions))
            self._single.append((shelf, offsets, rows, positions, mask(by_row, shelf.width)[:, None, None]))

    def attend(
        self, layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float | None
    ) -> torch.Tensor:
        """All tensors are [token, head, feature]."""
        output = torch.empty_like(query, memory_format=torch.contiguous_format)
        heads, features = key.shape[1:]
        group = query.shape[1] // heads
        for shelf, offsets, rows, positions, mask in self._single:
            keys, values = shelf.states[layer, :, : len(mask), :, : mask.shape[-1]]
            keys[rows, :, positions], values[rows, :, positions] = key[offsets], value[offsets]
            queries = query.new_zeros(len(mask), heads, group + -group % _QUERY_ROWS, features)
            queries[rows, :, :group] = query[offsets].view(-1, heads, group, features)
            found = scaled_dot_product_attention(queries, keys, values, attn_mask=mask, scale=scale)
            output[offsets] = found[rows, :, :group].flatten(1, 2)
        for place, tokens, mask in self._several:
            keys, values = place.shelf.states[layer, :, place.row, :, : mask.shape[-1]]
            new = slice(place.length, place.length + len(mask))
            keys[:, new], values[:, new] = key[tokens].transpose(0, 1), value[tokens].transpose(0, 1)
            # The query heads that share a key head go through as one longer run of queries.
            queries = query[tokens].transpose(0, 1).reshape(1, heads, -1, features)
            found = scaled_dot_product_attention(
                queries, keys[None], values[None], attn_mask=mask.repeat(group, 1), scale=scale
            )
            output[tokens] = found.reshape(heads * group, -1, features).transpose(0, 1)
        return output


def _packed_attention(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, _mask: None, **options: Any
) -> tuple[torch.Tensor, None]:
    by_token = (tensor[0].transpose(0, 1) for tensor in (query, key, value))
    return options["packing"].attend(module.layer_idx, *by_token, options.get("scaling"))[None], None


AttentionInterface.register(IMPLEMENTATION, _packed_attention)
