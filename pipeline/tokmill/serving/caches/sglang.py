"""SGLang's radix cache.

It evicts whole leaves, whose sizes depend on what was evicted before. So there is no stack
distance, and each capacity is a replay of its own.
"""

import numpy as np

from tokmill.base.array_types import I64
from tokmill.jit.arrays import Bundle
from tokmill.jit.kernel import entry_point, inlined, kernel
from tokmill.serving.caches.outline import ROOT, Paths
from tokmill.serving.caches.sized import SizedCache

_QUEUE = 0  # the entry whose neighbours are the oldest and the newest


class _Radix(Bundle):
    """An *entry* is a node of SGLang's tree: a chain of the outline's nodes, named by its last.

    In the queue a parent is newer than its children, so the oldest entry is a leaf.
    """

    entries: I64  # by node: the entry that holds it, or ROOT
    tops: I64  # by entry: the node above its chain
    older: I64
    newer: I64
    path: I64  # of the present request, from its end up


class SglangCache(SizedCache):
    def __init__(self, paths: Paths, block_size: int) -> None:
        super().__init__(paths, block_size)
        self._paths = paths

    def _hits(self, blocks: int) -> I64:
        radix = _Radix(*np.zeros((5, len(self._blocks)), np.int64))
        matches = np.zeros(len(self._order), np.int64)
        _replay(self._paths, self._blocks, self._order, blocks, radix, matches)
        np.minimum(matches, self._most_hit, out=matches)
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
def _hold(paths: Paths, radix: _Radix, entry: int, last: int, top: int) -> None:
    """Give the nodes from `last` up to `top` to that entry."""
    radix.tops[last] = top
    while last != top:
        radix.entries[last], last = entry, paths.parents[last]


@kernel
def _match(paths: Paths, blocks: I64, radix: _Radix, node: int, matched: int) -> int:
    """The last node held on the way from `matched` down to `node`. An entry is split there, and the
    rest of it counts as just used. The entries that are matched leave the queue.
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
            _hold(paths, radix, node, node, top)
        node = top
    return last


@kernel
def _evict(paths: Paths, blocks: I64, radix: _Radix, held: int, room: int) -> int:
    """How many blocks are held once they fit, or once the queue is empty."""
    while held > room and radix.newer[_QUEUE] != _QUEUE:
        entry = radix.newer[_QUEUE]
        _take_out(radix, entry)
        held -= blocks[entry] - blocks[radix.tops[entry]]
        _hold(paths, radix, ROOT, entry, radix.tops[entry])
    return held


@entry_point
def _replay(paths: Paths, blocks: I64, order: I64, room: int, radix: _Radix, matches: I64) -> None:
    held = partition = 0
    for turn in range(len(order)):
        request = order[turn]
        if paths.partitions[request] != partition:
            held, partition = _evict(paths, blocks, radix, held, 0), paths.partitions[request]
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
            held = _evict(paths, blocks, radix, held + new, room)
            if new:
                _hold(paths, radix, node, node, locked)
                locked = node
        while locked != ROOT:
            _make_newest(radix, locked)
            locked = radix.tops[locked]
