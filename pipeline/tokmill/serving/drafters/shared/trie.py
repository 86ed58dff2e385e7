"""This trie counts every substring, up to a depth, of a queue of texts. It is built on demand.

Each position of the text is an *occurrence*, which is *pending* at a node whose string starts at
that position. To *open* a node is to pass its pending occurrences on to its children, in their
order. So a node's children are right once it has been opened, if its ancestors were opened before
it. Text that no draft asks about, which is most of a prompt, never goes further than one node.

Only the newest text of the queue grows. The trie also follows a *context*, the tokens that the next
draft will continue, by keeping the nodes of its suffixes.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from tokmill.base.array_types import I32, I64, U16
from tokmill.jit.arrays import Bundle
from tokmill.jit.intrinsics import shift_down, wrapping_multiply
from tokmill.jit.kernel import inlined, kernel
from tokmill.serving.drafters.shared.drafter import LONGEST_DRAFT, Drafter
from tokmill.serving.drafters.shared.requests import Requests
from tokmill.serving.drafters.shared.siblings import (
    AHEAD,
    CHILDREN_COUNT,
    COUNT,
    FIRST_CHILD,
    FIRST_PENDING,
    FREE_RUN,
    LAST_CHILD,
    LAST_PENDING,
    NODE_SIZE,
    PARENT,
    RUN_SIZE,
    RUNS_END,
    SAME_BUCKET,
    TOKEN,
    Nodes,
    count_down,
    count_up,
    link_behind,
    put_behind,
    take_out,
    unlink,
)

ROOT = NODE_SIZE  # No draft starts at the root, so its children are in no list of siblings.
_NOT_YET = -1  # This stands in the text after the last token.

# These are the indices of `Trie.state`. `forget_all` clears those before _BUCKETS.
TRACKED = 0  # the length of the longest suffix in `Trie.suffixes`
OLDEST = 1  # the first position that is kept
TEXT_START = 2  # the position at which the growing text starts
END = 3  # the position after the last token
_NODES_END = 4  # where the part of `Nodes.fields` that has never been used starts
_FREE_NODE = 5  # the first free node, or 0
_LIVE_NODES = 6  # how many nodes are in use
_BUCKETS = 7  # how many buckets are in use
_NODES_WANTED = 8  # the room that `has_capacity` last asked for, in nodes
_TEXT_WANTED = 9  # the same in positions
_STATE_SIZE = 10

_FIRST_SIZE = 1 << 12  # A new trie has room for so many nodes, and so many positions.
_MOST_NODES = 1 << 27  # With more, a node would not fit an int32.
_LISTED = 1 << 30  # This is added to a position in a list of pending ones, where 0 is the end.
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D


class Trie(Bundle):
    depth: int
    is_by_count: int  # If this is 0, a node's children are in the order of their last occurrence.
    nodes: Nodes
    buckets: I32  # a hash table of nodes by parent and token, of which only a start is in use
    # These three are rings, by position.
    text: I32
    counted_length: U16  # how many tokens from here on are counted
    next_pending: I32  # the next occurrence that is pending at the same node
    suffixes: I32  # by length: the node of each suffix of the context that may have children
    state: I64


def new_trie(depth: int, *, is_by_count: bool = True) -> Trie:
    state = np.zeros(_STATE_SIZE, np.int64)
    state[_NODES_END] = ROOT + NODE_SIZE
    state[_BUCKETS] = _FIRST_SIZE
    nodes = Nodes(
        fields=np.zeros(_FIRST_SIZE * NODE_SIZE, np.int32),
        runs=np.zeros(_FIRST_SIZE * RUN_SIZE, np.int32),
        run_state=np.zeros(2, np.int64),
    )
    nodes.run_state[RUNS_END] = RUN_SIZE  # Run 0 stands for none.
    return Trie(
        depth=depth,
        is_by_count=is_by_count,
        nodes=nodes,
        buckets=np.zeros(_FIRST_SIZE, np.int32),
        text=np.zeros(_FIRST_SIZE, np.int32),
        counted_length=np.zeros(_FIRST_SIZE, np.uint16),
        next_pending=np.zeros(_FIRST_SIZE, np.int32),
        suffixes=np.full(depth + 1, ROOT, np.int32),
        state=state,
    )


@inlined
def has_capacity(trie: Trie, added: int, forgotten: int) -> bool:
    """For one step in which that many tokens come and go. Room that is never used costs no memory.

    Each occurrence adds at most one node that stays closed, and a step opens only so many nodes.
    """
    state = trie.state
    state[_TEXT_WANTED] = state[END] - state[OLDEST] + added + 1
    opened = trie.depth * (forgotten + 3 * LONGEST_DRAFT)
    state[_NODES_WANTED] = state[_LIVE_NODES] + state[_TEXT_WANTED] + opened
    return bool(state[_TEXT_WANTED] <= len(trie.text) and state[_NODES_WANTED] <= len(trie.buckets))


def grown(trie: Trie) -> Trie:
    """Return a trie with the same contents, and the room that `has_capacity` last asked for."""
    nodes_wanted = int(trie.state[_NODES_WANTED])
    text_wanted = int(trie.state[_TEXT_WANTED])
    if nodes_wanted > _MOST_NODES:
        raise MemoryError(f"a trie is over its limit of {_MOST_NODES:,} nodes")
    if text_wanted > len(trie.text):
        trie = _with_longer_rings(trie, _power_of_two_above(text_wanted))
    if nodes_wanted > len(trie.buckets):
        trie = _with_more_nodes(trie, min(4 * _power_of_two_above(nodes_wanted), _MOST_NODES))
    return trie


def _power_of_two_above(number: int) -> int:
    return 1 << number.bit_length()


def _with_longer_rings(trie: Trie, size: int) -> Trie:
    # In a ring that repeats the old one, every position finds its value under the wider mask.
    copies = size // len(trie.text)
    return dataclasses.replace(
        trie,
        text=np.tile(trie.text, copies),
        counted_length=np.tile(trie.counted_length, copies),
        next_pending=np.tile(trie.next_pending, copies),
    )


def _with_more_nodes(trie: Trie, size: int) -> Trie:
    # Only the parts in use are copied, since memory that is never touched costs nothing.
    old = trie.nodes
    nodes = Nodes(
        fields=_padded(old.fields[: trie.state[_NODES_END]], size * NODE_SIZE),
        runs=_padded(old.runs[: old.run_state[RUNS_END]], size * RUN_SIZE),
        run_state=old.run_state,
    )
    buckets = _padded(trie.buckets[: trie.state[_BUCKETS]], size)
    return dataclasses.replace(trie, nodes=nodes, buckets=buckets)


def _padded(array: I32, size: int) -> I32:
    padded = np.zeros(size, np.int32)
    padded[: len(array)] = array
    return padded


class TrieDrafter(Drafter):
    """This drafter's states hold tries, and last from one slice of requests to the next."""

    servers: list[Any]  # the states, which a subclass makes

    def states(self, requests: Requests) -> Iterator[tuple[int, Any]]:
        return enumerate(self.servers)

    def grown(self, setting: int, state: Any) -> Any:
        fields = state.by_name()
        tries = {name: grown(value) for name, value in fields.items() if isinstance(value, Trie)}
        self.servers[setting] = dataclasses.replace(state, **tries)
        return self.servers[setting]


@inlined
def _bucket(trie: Trie, parent: int, token: int) -> int:
    mask: int = trie.state[_BUCKETS] - 1
    return shift_down(wrapping_multiply(parent << 31 | token, _HASH_MULTIPLIER), 35) & mask


@inlined
def _hash_in(trie: Trie, node: int) -> None:
    fields = trie.nodes.fields
    bucket = _bucket(trie, fields[node + PARENT], fields[node + TOKEN])
    fields[node + SAME_BUCKET], trie.buckets[bucket] = trie.buckets[bucket], node


@inlined
def child_of(trie: Trie, parent: int, token: int) -> int:
    """0 if there is none."""
    fields = trie.nodes.fields
    node: int = fields[parent + FIRST_CHILD]
    if not node or fields[node + TOKEN] != token:
        node = trie.buckets[_bucket(trie, parent, token)]
        while node and (fields[node + PARENT] != parent or fields[node + TOKEN] != token):
            node = fields[node + SAME_BUCKET]
    return node


@kernel
def _new_child(trie: Trie, parent: int, token: int) -> int:
    """With a count of 1, and in no list of siblings."""
    fields, state = trie.nodes.fields, trie.state
    if 2 * state[_LIVE_NODES] > state[_BUCKETS] and state[_BUCKETS] < len(trie.buckets):
        state[_BUCKETS] = min(4 * state[_BUCKETS], len(trie.buckets))
        for bucket in range(state[_BUCKETS]):
            trie.buckets[bucket] = 0
        for old in range(ROOT + NODE_SIZE, state[_NODES_END], NODE_SIZE):
            if fields[old + COUNT]:
                _hash_in(trie, old)
    node: int = state[_FREE_NODE]
    if node:
        state[_FREE_NODE] = fields[node + SAME_BUCKET]
    else:
        node = state[_NODES_END]
        state[_NODES_END] += NODE_SIZE
    state[_LIVE_NODES] += 1
    for field in range(NODE_SIZE):
        fields[node + field] = 0
    fields[node + PARENT], fields[node + TOKEN], fields[node + COUNT] = parent, token, 1
    _hash_in(trie, node)
    return node


@inlined
def _add_pending(trie: Trie, node: int, listed: int) -> None:
    fields, mask = trie.nodes.fields, len(trie.text) - 1
    if fields[node + FIRST_PENDING]:
        trie.next_pending[fields[node + LAST_PENDING] & mask] = listed
    else:
        fields[node + FIRST_PENDING] = listed
    fields[node + LAST_PENDING], trie.next_pending[listed & mask] = listed, 0


@kernel
def _pass_on(trie: Trie, node: int, length: int) -> None:
    fields, mask = trie.nodes.fields, len(trie.text) - 1
    listed = fields[node + FIRST_PENDING]
    while listed:
        token, following = trie.text[(listed + length) & mask], trie.next_pending[listed & mask]
        if length < trie.counted_length[listed & mask]:
            if token == _NOT_YET:
                break
            child = child_of(trie, node, token)
            if not child:
                child = _new_child(trie, node, token)
                if trie.is_by_count:
                    link_behind(trie.nodes, child, fields[node + LAST_CHILD])
                else:
                    put_behind(fields, child, 0)
            elif trie.is_by_count:
                count_up(trie.nodes, child)
            else:
                fields[child + COUNT] += 1
                if fields[child + AHEAD]:
                    take_out(fields, child)
                    put_behind(fields, child, 0)
            fields[node + CHILDREN_COUNT] += 1
            if length + 1 < trie.depth:
                _add_pending(trie, child, listed)
        listed = following
    fields[node + FIRST_PENDING] = listed


@inlined
def first_child(trie: Trie, node: int, length: int) -> int:
    """Open the node, whose string has that length."""
    if trie.nodes.fields[node + FIRST_PENDING]:
        _pass_on(trie, node, length)
    return int(trie.nodes.fields[node + FIRST_CHILD])


@kernel
def extend(trie: Trie, tokens: I32, uncounted: int) -> None:
    """Add to the growing text. No substring starts at the first `uncounted` of the tokens."""
    fields, mask, end = trie.nodes.fields, len(trie.text) - 1, trie.state[END]
    for place in range(len(tokens)):
        listed = (end + place) & (_LISTED - 1) | _LISTED
        trie.text[listed & mask], trie.counted_length[listed & mask] = tokens[place], 0
        if place >= uncounted:
            trie.counted_length[listed & mask], node = (
                trie.depth,
                child_of(trie, ROOT, tokens[place]),
            )
            if node:
                fields[node + COUNT] += 1
            else:
                node = _new_child(trie, ROOT, tokens[place])
            _add_pending(trie, node, listed)
    trie.state[END] += len(tokens)
    trie.text[trie.state[END] & mask] = _NOT_YET


@kernel
def close_before(trie: Trie, position: int) -> None:
    """The substrings that start before that position grow no longer."""
    end, mask = trie.state[END], len(trie.text) - 1
    for start in range(max(trie.state[TEXT_START], end - trie.depth), min(position, end)):
        trie.counted_length[start & mask] = min(trie.counted_length[start & mask], end - start)


@inlined
def start_text(trie: Trie) -> None:
    close_before(trie, trie.state[END])
    trie.state[TEXT_START], trie.state[TRACKED] = trie.state[END], 0


@kernel
def step_down(trie: Trie, suffixes: I32, tracked: int, token: int, in_text: int) -> int:
    """Make `suffixes` those of a context that has one more token, and give their new number.

    The growing text holds the last `in_text` tokens of the context, so a suffix within them that is
    counted once has nothing after it.
    """
    longest = 0
    for length in range(min(tracked, trie.depth - 2), -1, -1):
        first_child(trie, suffixes[length], length)
        node = suffixes[length + 1] = child_of(trie, suffixes[length], token)
        if trie.nodes.fields[node + COUNT] > (length < in_text):
            longest = max(longest, length + 1)
    return longest


@kernel
def track(trie: Trie, tokens: I32, in_text: int) -> None:
    """Add to the context. `in_text` is as in `step_down`, once all of the tokens are added."""
    first = max(0, len(tokens) - trie.depth + 1)
    tracked = 0 if first else trie.state[TRACKED]
    for place in range(first, len(tokens)):
        later = len(tokens) - 1 - place
        tracked = step_down(trie, trie.suffixes, tracked, tokens[place], in_text - later)
    trie.state[TRACKED] = tracked


@inlined
def append(trie: Trie, tokens: I32) -> None:
    """Add to the growing text and to the context."""
    extend(trie, tokens, 0)
    track(trie, tokens, trie.state[END] - trie.state[TEXT_START])


@kernel
def _remove(trie: Trie, node: int) -> None:
    """A node that is in no list, and the one line of descendants that it has."""
    fields, state = trie.nodes.fields, trie.state
    while node:
        bucket = _bucket(trie, fields[node + PARENT], fields[node + TOKEN])
        other = trie.buckets[bucket]
        if other == node:
            trie.buckets[bucket] = fields[node + SAME_BUCKET]
        else:
            while fields[other + SAME_BUCKET] != node:
                other = fields[other + SAME_BUCKET]
            fields[other + SAME_BUCKET] = fields[node + SAME_BUCKET]
        fields[node + SAME_BUCKET], state[_FREE_NODE] = state[_FREE_NODE], node
        state[_LIVE_NODES] -= 1
        fields[node + COUNT], node = 0, fields[node + FIRST_CHILD]
        if node and trie.is_by_count:
            unlink(trie.nodes, node)


@kernel
def forget_before(trie: Trie, position: int) -> None:
    """The substrings that start before that position, which have all stopped growing."""
    fields, mask = trie.nodes.fields, len(trie.text) - 1
    for start in range(trie.state[OLDEST], position):
        node = ROOT
        for length in range(trie.counted_length[start & mask]):
            fields[node + CHILDREN_COUNT] -= length > 0
            node = child_of(trie, node, trie.text[(start + length) & mask])
            if length and trie.is_by_count:
                count_down(trie.nodes, node)
            else:
                fields[node + COUNT] -= 1
                if length and not fields[node + COUNT]:
                    take_out(fields, node)
            if not fields[node + COUNT]:
                _remove(trie, node)
                break
            first_child(trie, node, length + 1)
        trie.state[OLDEST] = start + 1


@inlined
def forget_all(trie: Trie) -> None:
    state = trie.state
    while state[_BUCKETS] > max(_FIRST_SIZE, 32 * state[_LIVE_NODES]):  # after a large text
        state[_BUCKETS] //= 2
    for bucket in range(state[_BUCKETS]):
        trie.buckets[bucket] = 0
    for place in range(_BUCKETS):
        state[place] = 0
    state[_NODES_END] = ROOT + NODE_SIZE
    trie.nodes.run_state[RUNS_END], trie.nodes.run_state[FREE_RUN] = RUN_SIZE, 0
