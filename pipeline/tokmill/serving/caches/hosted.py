"""The caches of hosted models, which have no stated size, and forget by the clock.

Times and lives are in microseconds. An entry is there until its life has passed, and not then.
"""

from typing import NamedTuple

import numpy as np

from tokmill.base.array_types import I64
from tokmill.jit.arrays import Bundle
from tokmill.jit.kernel import entry_point
from tokmill.serving.caches.outline import ROOT, Paths

NEVER = -(1 << 62)


class Breakpoints(Bundle):
    """Request `r` has those from `offsets[r]` to `offsets[r + 1]`, from its start on."""

    offsets: I64
    nodes: I64  # in an outline of all breakpoints
    positions: I64  # how many blocks of content its prefix has
    reaches: I64  # how many blocks before it an entry is still found
    lives: I64  # of the entry that it writes; 0 if it only reads


class Served(NamedTuple):
    """Tokens by request."""

    read: I64
    written: I64
    written_long: I64  # the part of `written` that lives for longer than the usual time


def live_prefixes(paths: Paths, times: I64, lives: I64) -> I64:
    """For each request, the tokens of its longest prefix that a prompt has kept alive."""
    tokens = np.zeros(len(times), np.int64)
    _find_live(paths, times, lives, np.full(len(paths.parents), NEVER), tokens)
    return tokens


def at_breakpoints(
    parents: I64, tokens: I64, points: Breakpoints, times: I64, shortest: I64, usual_life: int
) -> Served:
    """`parents` and `tokens` are by node, and `shortest` is the least that each request caches."""
    positions, lives = np.zeros((2, len(parents)), np.int64)
    positions[points.nodes] = points.positions
    entries = _Entries(parents, tokens, positions, lives, np.full(len(parents), NEVER))
    served = Served(*np.zeros((3, len(times)), np.int64))
    _serve(entries, points, times, shortest, usual_life, *served)
    return served


class _Entries(Bundle):
    parents: I64
    tokens: I64
    positions: I64
    lives: I64
    deaths: I64


@entry_point
def _find_live(paths: Paths, times: I64, lives: I64, deaths: I64, tokens: I64) -> None:
    for request in range(len(times)):
        node = paths.prompts[request]
        while node != ROOT:
            if not tokens[request] and times[request] < deaths[node]:
                tokens[request] = paths.tokens[node]
            deaths[node] = max(deaths[node], times[request] + lives[request])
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
                if now < entries.deaths[node]:
                    hit = node
                node = entries.parents[node]
        read[request] = entries.tokens[hit]
        entries.deaths[hit] = max(entries.deaths[hit], now + entries.lives[hit])
        for point in range(first, last):
            node, life = points.nodes[point], points.lives[point]
            if not life or entries.tokens[node] < shortest[request]:
                continue
            if now >= entries.deaths[node]:
                entries.lives[node] = life
            entries.deaths[node] = max(entries.deaths[node], now + entries.lives[node])
            written[request] = max(0, entries.tokens[node] - read[request])
            if life > usual_life:
                written_long[request] = written[request]
