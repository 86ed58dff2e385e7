"""This module has what the self-hosted caches share: they hold so many tokens for each partition.

A *capacity* is a cache's size in tokens, and its *room* is the same in blocks. A *hit* is a block
of a prompt that the cache serves.
"""

import bisect
from abc import ABC, abstractmethod

import numpy as np

from tokmill.base.array_types import I64
from tokmill.serving.caches.outline import Paths


class SizedCache(ABC):
    """This cache holds whole blocks of prompts and replies, and serves one request at a time."""

    def __init__(self, paths: Paths, block_size: int) -> None:
        self.block_size = block_size
        self._node_blocks = paths.tokens // block_size  # the whole blocks in each node's prefix
        # The last token of a prompt is always computed, since the reply is sampled from it.
        self._most_hits = np.maximum(paths.prompt_tokens - 1, 0) // block_size
        # The requests are replayed in this order, one partition after another.
        self._order = np.argsort(paths.partitions, kind="stable")
        self._room_for_all = int(self._node_blocks[paths.ends].sum()) + 1
        self._totals_by_room: dict[int, int] = {}

    def cached_tokens(self, capacity: int | None) -> I64:
        """Return the tokens that each request is served. A capacity of None has no limit."""
        return self._hits(self._room(capacity)) * self.block_size

    def total(self, capacity: int | None) -> int:
        """Return the sum of `cached_tokens`."""
        return self._memoized_total_hits(self._room(capacity)) * self.block_size

    def capacity_for(self, tokens: int) -> int:
        """Find a capacity that serves so many tokens in all, where one block less does not."""
        wanted_hits = (tokens + self.block_size - 1) // self.block_size
        # The totals that are already known narrow the search.
        known = self._totals_by_room.items()
        enough = [room for room, hits in known if hits >= wanted_hits]
        high = min(enough, default=self._room_for_all)
        too_small = [room for room, hits in known if hits < wanted_hits and room < high]
        low = max(too_small) + 1 if too_small else 0
        room = bisect.bisect_left(range(high), wanted_hits, low, key=self._memoized_total_hits)
        return room * self.block_size

    @abstractmethod
    def _hits(self, room: int) -> I64:
        """Return the hits of each request, in a cache with room for so many blocks."""

    def _total_hits(self, room: int) -> int:
        return int(self._hits(room).sum())

    def _memoized_total_hits(self, room: int) -> int:
        if room not in self._totals_by_room:
            self._totals_by_room[room] = self._total_hits(room)
        return self._totals_by_room[room]

    def _room(self, capacity: int | None) -> int:
        if capacity is None:
            return self._room_for_all
        return min(capacity // self.block_size, self._room_for_all)
