"""The keys and values of running sequences, in buckets by length and within a limit in bytes."""

import math
from dataclasses import dataclass
from typing import Any

import torch

_PARTS = 6
"""No bucket takes more than one such part of the limit, and one part is kept free. So a bucket can always be copied."""
_FIRST_ROWS = 8


class CacheFull(Exception):
    """Another sequence has to leave first."""


@dataclass(eq=False)
class CacheEntry:
    """Where one sequence's keys and values lie."""

    bucket: "Bucket"
    row: int
    length: int = 0

    def span(self, start: int, end: int) -> torch.Tensor:
        return self.bucket.states[:, :, self.row, :, start:end]

    def move(self, bucket: "Bucket", row: int) -> None:
        bucket.states[:, :, row, :, : self.length] = self.span(0, self.length)
        self.bucket, self.row = bucket, row


class Bucket:
    """Keys and values as [layer, key or value, row, head, position, feature], with the rows in use at the front."""

    def __init__(self, empty: torch.Tensor) -> None:
        self.states = empty
        self.width = empty.shape[4]
        self.entries: list[CacheEntry] = []
        self._touched = 0
        """The rows after these were never written, and on a CPU they take no memory yet."""

    @property
    def rows(self) -> int:
        return self.states.shape[2]

    def next_row(self, most_rows: float = math.inf) -> int:
        if len(self.entries) == self.rows:
            self.resize(int(min(most_rows, max(_FIRST_ROWS, 3 * self.rows))))
        if len(self.entries) == self._touched:
            self.states[:, :, self._touched] = 0  # A masked position still spreads a NaN.
            self._touched += 1
        return len(self.entries)

    def vacate(self, row: int) -> None:
        last = self.entries.pop()
        if row < len(self.entries):
            last.move(self, row)
            self.entries[row] = last
        if len(self.entries) <= self._touched // 4:
            self.resize(len(self.entries) * 3)

    def resize(self, rows: int) -> None:
        layers, _, _, *rest = self.states.shape
        states = self.states.new_empty(layers, 2, rows, *rest)
        states[:, :, : len(self.entries)] = self.states[:, :, : len(self.entries)]
        self.states, self._touched = states, len(self.entries)


class KVCache:
    """Holds at most `max_bytes`, with spare rows and the copy of a growing bucket. A lone sequence may pass that."""

    def __init__(self, config: Any, dtype: torch.dtype, device: torch.device) -> None:
        heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
        features = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        self._token = torch.zeros(config.num_hidden_layers, 2, 1, heads, 1, features, dtype=dtype, device=device)
        self.bytes_per_token = self._token.nbytes
        self.max_bytes = math.inf
        self._buckets: list[Bucket] = []
        """Of those with one width, all but the last are full."""

    @property
    def usable(self) -> float:
        """The most that `bytes_in_use` can reach."""
        return self.max_bytes * (1 - 1 / _PARTS)

    @property
    def bytes_in_use(self) -> int:
        return self.bytes_per_token * sum(bucket.width * len(bucket.entries) for bucket in self._buckets)

    @property
    def bytes_held(self) -> int:
        return sum(bucket.states.nbytes for bucket in self._buckets)

    def bytes_for(self, length: int) -> int:
        return self.bytes_per_token * _width(length)

    def add(self, length: int) -> CacheEntry:
        bucket = self._with_free_row(length, alone=not self._buckets)
        bucket.entries.append(CacheEntry(bucket, len(bucket.entries)))
        return bucket.entries[-1]

    def widen(self, entry: CacheEntry, length: int) -> None:
        """Move a sequence that is outgrowing its bucket."""
        if length <= entry.bucket.width:
            return
        bucket = self._with_free_row(length, alone=sum(len(own.entries) for own in self._buckets) == 1)
        left = CacheEntry(entry.bucket, entry.row)
        entry.move(bucket, len(bucket.entries))
        bucket.entries.append(entry)
        self.remove(left)

    def remove(self, entry: CacheEntry) -> None:
        bucket, row = entry.bucket, entry.row
        last = self._last(bucket.width) or bucket
        if last is not bucket:
            filler = bucket.entries[row] = last.entries[-1]
            filler.move(bucket, row)
            row = len(last.entries) - 1
        last.vacate(row)
        if not last.entries:
            self._buckets.remove(last)

    def clear(self) -> None:
        for bucket in self._buckets:
            bucket.entries.clear()
            bucket.resize(0)  # A bucket and its entries refer to one another, so dropping them frees nothing yet.
        self._buckets.clear()

    def _last(self, width: int) -> Bucket | None:
        return next((bucket for bucket in reversed(self._buckets) if bucket.width == width), None)

    def _with_free_row(self, length: int, alone: bool) -> Bucket:
        width, row_bytes = _width(length), self.bytes_for(length)
        bucket = self._last(width)
        if bucket and len(bucket.entries) < bucket.rows:
            bucket.next_row()
            return bucket
        if self.bytes_in_use + row_bytes > self.usable and not alone:
            raise CacheFull
        for other in self._buckets:
            if self.bytes_held + row_bytes > self.usable and len(other.entries) < other.rows:
                other.resize(len(other.entries))
        if not bucket or (bucket.rows + 1) * row_bytes > self.max_bytes / _PARTS:
            layers, _, _, heads, _, features = self._token.shape
            bucket = Bucket(self._token.new_zeros(layers, 2, 0, heads, width, features))
            self._buckets.append(bucket)
        most_bytes = min(self.max_bytes / _PARTS, self.usable - self.bytes_held + bucket.states.nbytes)
        bucket.next_row(max(bucket.rows + 1, most_bytes / row_bytes))
        return bucket


def _width(length: int) -> int:
    power = 1 << (max(length, 128) - 1).bit_length()
    return power * 3 // 4 if 128 < length <= power * 3 // 4 else power
