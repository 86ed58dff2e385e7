"""This module replays SGLang's radix cache.

SGLang evicts whole leaves, whose sizes depend on what was evicted before. So one pass cannot answer
for all capacities, as it does for vLLM, and each capacity takes a replay of its own.
"""

import numpy as np

from tokmill.base.array_types import I64
from tokmill.jit.arrays import Bundle
from tokmill.jit.kernel import entry_point, inlined, kernel
from tokmill.serving.caches.outline import ROOT, Paths
from tokmill.serving.caches.sized import SizedCache

_QUEUE = 0  # The eviction queue is a ring, in which this entry joins the oldest to the newest.


class _Radix(Bundle):
    """This is SGLang's tree, with its eviction queue.

    An *entry* is a node of that tree. It is a chain of the outline's nodes, and has the number of
    the last. In the queue a parent is newer than its children, so the oldest entry is a leaf.
    """

    entries: I64  # by node: the entry that holds it, or ROOT if it is not cached
    tops: I64  # by entry: the node above its chain
    older: I64  # by entry: its neighbour in the queue
    newer: I64  # by entry: its other neighbour
    path: I64  # the nodes of the present request, from its end up


class SglangCache(SizedCache):
    def __init__(self, paths: Paths, block_size: int) -> None:
        super().__init__(paths, block_size)
        self._paths = paths

    def _hits(self, room: int) -> I64:
        entries, tops, older, newer, path = np.zeros((5, len(self._node_blocks)), np.int64)
        radix = _Radix(entries, tops, older, newer, path)
        matches = np.zeros(len(self._order), np.int64)
        _replay(self._paths, self._node_blocks, self._order, room, radix, matches)
        np.minimum(matches, self._most_hits, out=matches)
        return matches


@inlined
def _make_newest(radix: _Radix, entry: int) -> None:
    newest = radix.older[_QUEUE]
    radix.older[entry], radix.newer[entry] = newest, _QUEUE
    radix.newer[newest] = radix.older[_QUEUE] = entry


@inlined
def _take_out(radix: _Radix, entry: int) -> None:
    radix.newer[radix.older[entry]] = radix.newer[entry]
    radix.older[radix.newer[entry]] = radix.older[entry]


@inlined
def _assign_nodes(paths: Paths, radix: _Radix, entry: int, last: int, top: int) -> None:
    """Give the nodes from `last` up to `top` to that entry."""
    radix.tops[last] = top
    while last != top:
        radix.entries[last], last = entry, paths.parents[last]


@kernel
def _match(paths: Paths, blocks: I64, radix: _Radix, node: int, matched: int) -> int:
    """Return the last cached node on the way from `matched` down to `node`.

    An entry is split there, and the rest of it counts as just used. The entries that are matched
    leave the queue.
    """
    size = 0
    while node != matched:
        radix.path[size], size, node = node, size + 1, paths.parents[node]
    last = matched
    for step in range(size - 1, -1, -1):
        node = radix.path[step]
        if blocks[node] > blocks[paths.parents[node]]:  # or else it ends no block
            if radix.entries[node] == ROOT:
                break
            last = node
    node = last
    while node != matched:
        entry = radix.entries[node]
        top = radix.tops[entry]
        _take_out(radix, entry)
        if entry != node:
            _make_newest(radix, entry)
            radix.tops[entry] = node
            _assign_nodes(paths, radix, node, node, top)
        node = top
    return last


@kernel
def _evict(paths: Paths, blocks: I64, radix: _Radix, cached: int, room: int) -> int:
    """How many blocks are cached once they fit, or once the queue is empty."""
    while cached > room and radix.newer[_QUEUE] != _QUEUE:
        entry = radix.newer[_QUEUE]
        _take_out(radix, entry)
        cached -= blocks[entry] - blocks[radix.tops[entry]]
        _assign_nodes(paths, radix, ROOT, entry, radix.tops[entry])
    return cached


@entry_point
def _replay(paths: Paths, blocks: I64, order: I64, room: int, radix: _Radix, matches: I64) -> None:
    cached = partition = 0
    for turn in range(len(order)):
        request = order[turn]
        if paths.partitions[request] != partition:
            cached, partition = _evict(paths, blocks, radix, cached, 0), paths.partitions[request]
        locked = ROOT
        for stage in range(2):  # the prompt goes in when it has been read, the reply when it ends
            node = paths.ends[request] if stage else paths.prompts[request]
            while node != ROOT and blocks[paths.parents[node]] == blocks[node]:
                node = paths.parents[node]
            locked = _match(paths, blocks, radix, node, locked)
            if not stage:
                matches[request] = blocks[locked]
            if blocks[node] > room:
                break
            new = blocks[node] - blocks[locked]
            cached = _evict(paths, blocks, radix, cached + new, room)
            if new:
                _assign_nodes(paths, radix, node, node, locked)
                locked = node
        while locked != ROOT:
            _make_newest(radix, locked)
            locked = radix.tops[locked]
