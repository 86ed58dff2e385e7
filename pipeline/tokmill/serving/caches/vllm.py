"""vLLM's prefix cache, for every capacity from one pass.

A finished request's blocks go to the back of the eviction queue, last block first. So the queue
has the same order at any capacity, and a block is still there if fewer blocks than fit have joined
the queue after it. That number is its *stack distance*.
"""

import numpy as np

from tokmill.base.array_types import I64
from tokmill.base.columns import running_totals
from tokmill.jit.kernel import entry_point, inlined
from tokmill.serving.caches.outline import Paths, shares_of
from tokmill.serving.caches.sized import SizedCache


class VllmCache(SizedCache):
    def __init__(self, paths: Paths, block_size: int) -> None:
        super().__init__(paths, block_size)
        shares = shares_of(paths.parents, paths.ends)
        self._offsets = shares.offsets
        # Each share is a run of blocks that lie one behind the other in the queue.
        self._distances, self._sizes = np.zeros((2, len(shares.nodes)), np.int64)
        turns = np.empty_like(self._order)
        turns[self._order] = np.arange(len(turns))
        _find_distances(
            self._order,
            shares.offsets,
            turns[shares.earlier],
            self._blocks[shares.nodes],
            self._most_hit,
            self._blocks[paths.ends],
            np.zeros(len(turns) + 1, np.int64),
            np.zeros(len(turns), np.int64),
            self._distances,
            self._sizes,
        )
        edges = np.sort(self._distances), np.sort(self._distances + self._sizes)
        self._edges = [(edge, running_totals(edge)) for edge in edges]

    def _hits(self, blocks: int) -> I64:
        by_share = np.clip(blocks - self._distances, 0, self._sizes)
        return np.diff(running_totals(by_share)[self._offsets])

    def _total(self, blocks: int) -> int:
        """The sum of `_hits`, with a search in place of a pass."""
        beyond = []
        for edge, sums in self._edges:
            passed = int(np.searchsorted(edge, blocks))
            beyond.append(passed * blocks - int(sums[passed]))
        return beyond[0] - beyond[1]


@inlined
def _add(queued: I64, turn: int, blocks: int) -> None:
    at = len(queued) - 1 - turn
    while at < len(queued):
        queued[at] += blocks
        at += at & -at


@inlined
def _queued_after(queued: I64, turn: int) -> int:
    blocks, at = 0, len(queued) - 2 - turn
    while at:
        blocks += queued[at]
        at &= at - 1
    return blocks


@entry_point
def _find_distances(
    order: I64,
    offsets: I64,
    earlier_turns: I64,
    shared_blocks: I64,
    most_hit: I64,
    request_blocks: I64,
    queued: I64,
    stale: I64,
    distances: I64,
    sizes: I64,
) -> None:
    """`queued` is a Fenwick tree, last turn first, of the blocks that each turn left in the queue.

    Shared blocks past the most that can hit are computed again. Their old copies are `stale`, and
    take up room until they are evicted.
    """
    for turn in range(len(order)):
        request, depth, hit = order[turn], 0, 0
        for share in range(offsets[request], offsets[request + 1]):
            earlier, end = earlier_turns[share], shared_blocks[share]
            size = min(end, most_hit[request]) - hit
            distances[share] = hit + _queued_after(queued, earlier) + stale[earlier]
            sizes[share] = size
            _add(queued, earlier, -size)
            stale[earlier] += end - depth - size
            depth, hit = end, hit + size
        _add(queued, turn, request_blocks[request])
