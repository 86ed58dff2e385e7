"""This module finds the tokens that a cache loses when a prompt breaks off from earlier ones.

A prompt *forks* where it stops matching every earlier request, and a cache serves nothing after
that. Yet the rest may repeat earlier text, as when only a date near the start has changed. A *run*
is a stretch after the fork that an earlier request of the same partition has too.

Going on from the fork, each token in a run scores +1, and each other token scores -1. The tokens
lost are those of the runs up to where that score is highest, if it is ever above 0. So a short
stock phrase after a long new message is no loss.

Runs are found through an index of every WINDOW-th window of the tree's ids. The index only says
where to look: each run is compared id by id. A run that is short beside the gap before it can be
missed, so a loss may be too low, but is never too high.
"""

from typing import NamedTuple

import numpy as np

from tokmill.base.array_types import I32, I64
from tokmill.jit.hashing import mix
from tokmill.jit.intrinsics import load_word, prefetch, shift_down
from tokmill.jit.kernel import entry_point, inlined, kernel
from tokmill.serving.caches.tree import Branches, Tree, follow

WINDOW = 16
SHORTEST_RUN = 2 * WINDOW  # A run of this length always holds an indexed window.
LEAST_LOST = 64

# Slots are prefetched so many ids ahead, since the index is far larger than the CPU's caches.
_AHEAD = 8 * WINDOW
# An entry of the index has a window's place in its low bits, and part of its hash above them.
_PLACE_BITS = 32


class TokensLostToBreaks(NamedTuple):
    """These arrays say, by request, what its break loses, and what its first run copies."""

    lost: I64  # the ids in the runs that count, or 0 if those are fewer than LEAST_LOST
    gaps: I64  # the ids from the fork to the first run
    sources: I64  # the earlier request that the first run copies
    source_depths: I64  # the depth in that request at which the copied text starts


def tokens_lost_to_breaks(
    tree: Tree, prompt_depths: I64, is_searched: np.ndarray
) -> TokensLostToBreaks:
    """Find what each request repeats after its fork. One that is not searched gets zeros."""
    searched_depths = np.where(is_searched, prompt_depths, 0)
    windows = tree.size // WINDOW
    index = np.zeros(windows * 3 // 2 + 1, np.int64)  # It stays under two thirds full.
    lost, gaps, sources, source_depths = np.zeros((4, len(prompt_depths)), np.int64)
    _find(
        tree.branches, tree.partitions, searched_depths, index, lost, gaps, sources, source_depths
    )
    lost[lost < LEAST_LOST] = 0
    return TokensLostToBreaks(lost, gaps, sources, source_depths)


@inlined
def _home(index: I64, ids: I32, start: int, partition: int) -> tuple[int, int]:
    """The first slot to try for that window, and the high bits of its entry."""
    hashed = partition
    for word in range(0, WINDOW, 2):  # no word waits for the one before
        mixed = mix(load_word(ids, start + word) ^ mix(word + 1))
        hashed ^= mix(mixed ^ shift_down(mixed, 29))
    hashed = mix(hashed ^ shift_down(hashed, 29))
    tag = shift_down(hashed, _PLACE_BITS + 1)
    return shift_down(mix(hashed ^ tag), _PLACE_BITS) * len(index) >> _PLACE_BITS, tag


@inlined
def _look_up(index: I64, ids: I32, start: int, partition: int) -> tuple[int, int]:
    """The slot of that window, and its entry without the place."""
    slot, tag = _home(index, ids, start, partition)
    while index[slot] and index[slot] >> _PLACE_BITS != tag:
        slot = slot + 1 if slot + 1 < len(index) else 0
    return slot, tag << _PLACE_BITS


@kernel
def _run_at(
    tree: Branches, request: int, floor: int, at: int, end: int, copied: int
) -> tuple[int, int, int, int]:
    """The ids around `at`, from `floor` to `end`, that equal those around `copied`: their start and
    end, and the branch and depth of the first one's original.
    """
    source, high = 0, request
    while source + 1 < high:
        middle = (source + high) // 2
        source, high = (middle, high) if tree.offsets[middle] <= copied else (source, middle)
    depth = tree.forks[source] + copied - tree.offsets[source]
    stop = at + follow(tree, source, depth, tree.ids[at:end], request)[1] - depth
    while at > floor and depth:
        above = source if depth > tree.forks[source] else tree.parents[source]
        if tree.ids[tree.offsets[above] + depth - 1 - tree.forks[above]] != tree.ids[at - 1]:
            break
        source, depth, at = above, depth - 1, at - 1
    return at, stop, source, depth


@entry_point
def _find(
    tree: Branches,
    partitions: I64,
    prompt_depths: I64,
    index: I64,
    lost: I64,
    gaps: I64,
    sources: I64,
    source_depths: I64,
) -> None:
    for request in range(len(partitions)):
        fork, partition = tree.offsets[request], partitions[request]
        end = fork + prompt_depths[request] - tree.forks[request]
        at = floor = fork  # `floor` is where the last run ended
        covered = best = tried = 0
        while at + WINDOW <= end:
            if tried % WINDOW == 0:
                for ahead in range(at, min(at + WINDOW, end - WINDOW + 1)):
                    prefetch(index, _home(index, tree.ids, ahead, partition)[0])
            entry = index[_look_up(index, tree.ids, at, partition)[0]]
            if entry:
                copied = (entry & ((1 << _PLACE_BITS) - 1)) - 1
                start, stop, source, depth = _run_at(tree, request, floor, at, end, copied)
                if stop - start >= SHORTEST_RUN and partitions[source] == partition:
                    if not covered:
                        gaps[request], sources[request] = start - fork, source
                        source_depths[request] = depth
                    covered += stop - start
                    lead = 2 * covered - (stop - fork)
                    if lead > best:
                        best, lost[request] = lead, covered
                    at, floor, tried = stop, stop, 0
                    continue
            # WINDOW tries in a row find any run that they lie in. The further from the last run,
            # the longer the next must be to make up for the gap, and the more can be skipped.
            at, tried = at + 1, tried + 1
            if tried % WINDOW == 0:
                at += (at - floor) // 4
        last = tree.offsets[request + 1] - WINDOW
        for start in range(fork, last + 1, WINDOW):
            prefetch(index, _home(index, tree.ids, min(start + _AHEAD, last), partition)[0])
            slot, tag = _look_up(index, tree.ids, start, partition)
            index[slot] = tag | (start + 1)
