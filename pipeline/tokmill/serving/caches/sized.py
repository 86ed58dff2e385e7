"""A self-hosted cache, which holds so many tokens for each partition."""

import bisect
from abc import ABC, abstractmethod

import numpy as np

from tokmill.base.array_types import I64
from tokmill.serving.caches.outline import Paths


class SizedCache(ABC):
    """It holds whole blocks of prompts and replies, and serves one request at a time."""

    def __init__(self, paths: Paths, block_size: int) -> None:
        self.block_size = block_size
        self._blocks = paths.tokens // block_size  # by node
        # The last token of a prompt is always computed, since the reply is sampled from it.
        self._most_hit = np.maximum(paths.prompt_tokens - 1, 0) // block_size
        self._order = np.argsort(paths.partitions, kind="stable")
        self._unlimited = int(self._blocks[paths.ends].sum()) + 1  # blocks
        self._totals: dict[int, int] = {}  # the hits by the room, both in blocks

    @abstractmethod
    def _hits(self, blocks: int) -> I64:
        """By request, the blocks that a cache with room for so many serves."""

    def _total(self, blocks: int) -> int:
        return int(self._hits(blocks).sum())

    def _room(self, capacity: int | None) -> int:
        blocks = self._unlimited if capacity is None else capacity // self.block_size
        return min(blocks, self._unlimited)

    def cached_tokens(self, capacity: int | None) -> I64:
        """By request. A capacity of None has no limit."""
        return self._hits(self._room(capacity)) * self.block_size

    def total(self, capacity: int | None) -> int:
        return self._known_total(self._room(capacity)) * self.block_size

    def capacity_for(self, tokens: int) -> int:
        """A capacity that serves so many tokens in all, where a block less does not."""
        wanted, known = -(-tokens // self.block_size), self._totals.items()
        high = min((room for room, hits in known if hits >= wanted), default=self._unlimited)
        low = max((room + 1 for room, hits in known if hits < wanted and room < high), default=0)
        blocks = bisect.bisect_left(range(high), wanted, low, key=self._known_total)
        return self.block_size * blocks

    def _known_total(self, blocks: int) -> int:
        if blocks not in self._totals:
            self._totals[blocks] = self._total(blocks)
        return self._totals[blocks]
