"""This module replays the caches of hosted models, which state no size and forget by the clock.

Times and lives are in microseconds. An entry that was used at time `t` can be read before
`t + life`, and no longer at that time.
"""

from typing import NamedTuple

import numpy as np

from tokmill.base.array_types import I64
from tokmill.jit.arrays import Bundle
from tokmill.jit.kernel import entry_point
from tokmill.serving.caches.outline import ROOT, Paths

_NEVER_WRITTEN = -(1 << 62)  # an expiry that is before the time of every request


class Breakpoints(Bundle):
    """These are the breakpoints of all requests.

    Request `r` has those from `offsets[r]` to `offsets[r + 1]`, the shortest prefix first.
    """

    offsets: I64
    nodes: I64  # the breakpoint's node, in an outline of all breakpoints
    positions: I64  # how many blocks of content its prefix has
    reaches: I64  # how many blocks it looks back for an entry to read
    lives: I64  # the life of the entry that it writes, or 0 if it only reads


class CacheTokens(NamedTuple):
    """These are the tokens that each request reads from the cache, and writes to it."""

    read: I64
    written: I64
    written_long: I64  # the part of `written` that lives for longer than the usual time


class _Entries(Bundle):
    """The cache can have one entry for each node of the outline. All arrays are by node."""

    parents: I64
    tokens: I64
    positions: I64
    lives: I64
    expiries: I64


def live_prefixes(paths: Paths, times: I64, lives: I64) -> I64:
    """Return, for each request, the tokens of its longest prefix that is still in the cache.

    This is a cache with no breakpoints, in which a prompt keeps all of its prefixes alive.
    """
    expiries = np.full(len(paths.parents), _NEVER_WRITTEN)
    tokens = np.zeros(len(times), np.int64)
    _find_live(paths, times, lives, expiries, tokens)
    return tokens


def at_breakpoints(
    parents: I64, tokens: I64, points: Breakpoints, times: I64, shortest: I64, usual_life: int
) -> CacheTokens:
    """Replay a cache that stores a prefix only where a request has a breakpoint.

    `parents` and `tokens` are by node of the outline. `times` and `shortest` are by request: a
    prefix of fewer tokens than `shortest` is not stored.
    """
    nodes = len(parents)
    positions = np.zeros(nodes, np.int64)
    positions[points.nodes] = points.positions
    entries = _Entries(
        parents=parents,
        tokens=tokens,
        positions=positions,
        lives=np.zeros(nodes, np.int64),
        expiries=np.full(nodes, _NEVER_WRITTEN),
    )
    read, written, written_long = np.zeros((3, len(times)), np.int64)
    _serve(entries, points, times, shortest, usual_life, read, written, written_long)
    return CacheTokens(read, written, written_long)


@entry_point
def _find_live(paths: Paths, times: I64, lives: I64, expiries: I64, tokens: I64) -> None:
    for request in range(len(times)):
        node = paths.prompts[request]
        while node != ROOT:
            if not tokens[request] and times[request] < expiries[node]:
                tokens[request] = paths.tokens[node]
            expiries[node] = max(expiries[node], times[request] + lives[request])
            node = paths.parents[node]


@entry_point
def _serve(
    entries: _Entries,
    points: Breakpoints,
    times: I64,
    shortest: I64,
    usual_life: int,
    read: I64,
    written: I64,
    written_long: I64,
) -> None:
    for request in range(len(times)):
        first, last, now = points.offsets[request], points.offsets[request + 1], times[request]
        hit = ROOT
        for point in range(first, last):
            node, furthest = points.nodes[point], points.positions[point] - points.reaches[point]
            while node > hit and entries.positions[node] >= furthest:  # a child's number is higher
                if now < entries.expiries[node]:
                    hit = node
                node = entries.parents[node]
        read[request] = entries.tokens[hit]
        entries.expiries[hit] = max(entries.expiries[hit], now + entries.lives[hit])
        for point in range(first, last):
            node, life = points.nodes[point], points.lives[point]
            if not life or entries.tokens[node] < shortest[request]:
                continue
            if now >= entries.expiries[node]:
                entries.lives[node] = life
            entries.expiries[node] = max(entries.expiries[node], now + entries.lives[node])
            written[request] = max(0, entries.tokens[node] - read[request])
            if life > usual_life:
                written_long[request] = written[request]
