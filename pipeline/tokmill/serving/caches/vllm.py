"""This module replays vLLM's prefix cache, for every capacity in one pass.

A finished request's blocks go to the back of the eviction queue, last block first. So the queue
has the same order at any capacity. A block's *stack distance* is the number of blocks that have
joined the queue after it, and the block is still cached if that is less than the cache's room.
"""

import numpy as np

from tokmill.base.array_types import I64
from tokmill.base.columns import running_totals
from tokmill.jit.kernel import entry_point, inlined
from tokmill.serving.caches.outline import Paths, shares_of
from tokmill.serving.caches.sized import SizedCache


class VllmCache(SizedCache):
    """The blocks of a share lie one behind the other in the queue.

    So it is enough to know each share's size, and the stack distance of its first block.
    """

    def __init__(self, paths: Paths, block_size: int) -> None:
        super().__init__(paths, block_size)
        shares = shares_of(paths.parents, paths.ends)
        self._share_offsets = shares.offsets
        self._distances = np.zeros(len(shares.nodes), np.int64)
        self._sizes = np.zeros(len(shares.nodes), np.int64)

        requests = len(self._order)
        turns = np.empty_like(self._order)  # when each request is replayed
        turns[self._order] = np.arange(requests)
        queued = np.zeros(requests + 1, np.int64)
        stale = np.zeros(requests, np.int64)
        _find_distances(
            self._order,
            shares.offsets,
            turns[shares.earlier],
            self._node_blocks[shares.nodes],
            self._most_hits,
            self._node_blocks[paths.ends],
            queued,
            stale,
            self._distances,
            self._sizes,
        )
        self._share_starts = _SortedDistances(self._distances)
        self._share_ends = _SortedDistances(self._distances + self._sizes)

    def _hits(self, room: int) -> I64:
        hits_by_share = np.clip(room - self._distances, 0, self._sizes)
        hits_before_request = running_totals(hits_by_share)[self._share_offsets]
        return np.diff(hits_before_request)

    def _total_hits(self, room: int) -> int:
        """Return the sum of `_hits` by two binary searches, with no pass over the shares.

        The hits of a share are the room beyond its start, less the room beyond its end.
        """
        return self._share_starts.room_beyond(room) - self._share_ends.room_beyond(room)


class _SortedDistances:
    def __init__(self, distances: I64) -> None:
        self._distances = np.sort(distances)
        self._running_totals = running_totals(self._distances)

    def room_beyond(self, room: int) -> int:
        """Return the sum of `room - distance` over the distances that are less than `room`."""
        count = int(np.searchsorted(self._distances, room))
        return count * room - int(self._running_totals[count])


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
    most_hits: I64,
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
            size = min(end, most_hits[request]) - hit
            distances[share] = hit + _queued_after(queued, earlier) + stale[earlier]
            sizes[share] = size
            _add(queued, earlier, -size)
            stale[earlier] += end - depth - size
            depth, hit = end, hit + size
        _add(queued, turn, request_blocks[request])
