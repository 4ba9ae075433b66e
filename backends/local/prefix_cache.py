"""Keys and values of prompt beginnings, so that an instruction or an image is read once for all calls that share it."""

import hashlib
import math

import torch
from cachetools import LRUCache

from backends.local.kv_cache import CacheEntry

BLOCK = 8


def block_keys(tokens: list[int], images: dict[int, str]) -> list[bytes]:
    """A key for each whole block before the last token. It covers everything up to the block's end.

    `images` gives each image's digest by its first position, because all images have the same placeholder tokens.
    """
    keys = []
    digest = hashlib.blake2b(digest_size=16)
    for start in range(0, len(tokens) - BLOCK, BLOCK):
        shown = [name for position, name in images.items() if start <= position < start + BLOCK]
        digest.update(repr((tokens[start : start + BLOCK], shown)).encode())
        keys.append(digest.digest())
    return keys


class PrefixCache:
    def __init__(self) -> None:
        self._blocks: LRUCache[bytes, torch.Tensor] = LRUCache(math.inf, getsizeof=lambda block: block.nbytes)
        self._max_bytes = 0

    @property
    def bytes_held(self) -> int:
        return int(self._blocks.currsize)

    def limit(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._evict(0)

    def known(self, keys: list[bytes]) -> int:
        """How many leading blocks are here."""
        return next((index for index, key in enumerate(keys) if key not in self._blocks), len(keys))

    def restore(self, keys: list[bytes], entry: CacheEntry) -> None:
        for key in keys[: self.known(keys)]:
            entry.span(entry.length, entry.length + BLOCK).copy_(self._blocks[key])
            entry.length += BLOCK

    def keep(self, keys: list[bytes], entry: CacheEntry) -> None:
        # Backwards, so that a prompt's end is evicted before the beginning that it depends on.
        for index, key in reversed(list(enumerate(keys))):
            block = entry.span(index * BLOCK, (index + 1) * BLOCK)
            if self._blocks.get(key) is None and block.nbytes <= self._max_bytes:
                self._evict(block.nbytes)
                self._blocks[key] = block.clone()

    def clear(self) -> None:
        self._blocks.clear()

    def _evict(self, needed: int) -> None:
        while self._blocks.currsize + needed > self._max_bytes:
            self._blocks.popitem()
