"""llama.cpp's ngram-map-k and ngram-map-k4v keep a table of where each n-gram, or *key*, was seen.

Both copy what follows the key, but no more than was accepted the last time. The second also counts
up to four different continuations, or *values*, and drafts only if one of them stands out.

Each request is replayed as if it were the first in its slot of the server. Upstream keeps, from
one request to the next, the position up to which it has indexed the text. So after a prompt of N
tokens, it leaves about the first N tokens of the next prompt out of the table.

The tables are never cleared here. Positions rise from one request to the next, so an entry counts
as free if it lies before the present request.
"""

import math
from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from tokmill.base.array_types import I32, I64
from tokmill.jit.arrays import Bundle
from tokmill.jit.intrinsics import shift_down, wrapping_add, wrapping_multiply
from tokmill.jit.kernel import inlined, kernel
from tokmill.serving import engines
from tokmill.serving.drafters.shared.decoding import Hooks
from tokmill.serving.drafters.shared.drafter import (
    Drafter,
    Number,
    Values,
    draft_length,
    match_length,
)
from tokmill.serving.drafters.shared.requests import Requests
from tokmill.serving.engines import Engine, Support

_MULTIPLIER = 2654435761
_HIGHEST_COUNT = 16380

# Each key that has matched has a *record*. These are the offsets of its fields.
_KEY = 0  # the key's position, plus one
_COUNTED = 1  # the position up to which its values have been counted
_HITS = 2  # how often it was looked up
_VALUES = 3  # where its values start
# These are the offsets of a value's fields.
_POSITION = 0
_COUNT = 1
_ACCEPTED = 2  # how many of its tokens were accepted the last time
_VALUE_SIZE = 3
_MOST_VALUES = 4
_RECORD_SIZE = _VALUES + _MOST_VALUES * _VALUE_SIZE

# These are the indices of `_Map.state`.
_INDEXED = 0  # the start of the last n-gram that was indexed, or -1
_DRAFTING = 1  # where the value that was last drafted is in `_Map.records`


class _Map(Bundle):
    n: int  # the length of a key
    m: int  # the length of a value
    min_hits: int  # 0 for map-k, which counts no values
    shrinks: int  # whether a draft is cut to what was accepted the last time
    oldest_weight: int  # multiplier ** n
    table: I32  # upstream's table: by slot, the start that was indexed first
    slots: I32  # the slot of the n-gram at each position of the request
    asked: I64  # a bit for each slot that this reply will look up; no other needs indexing
    first_in_slot: I32  # for k4v, by slot: the request's first start
    next_in_slot: I32  # for k4v, by position: the next start with the same slot
    records: I32  # a hash table
    state: I64


@kernel
def _are_equal(tokens: I32, one: int, other: int, length: int) -> bool:
    same = 0
    while same < length and tokens[one + same] == tokens[other + same]:
        same += 1
    return same == length


@inlined
def _is_asked(map_: _Map, slot: int) -> bool:
    return bool(map_.asked[slot >> 6] >> (slot & 63) & 1)


@inlined
def _observe(map_: _Map, requests: Requests, request: int, at: int) -> None:
    """At the start of a request, hash all of it."""
    start, n, mask, slot = requests.starts[request], map_.n, len(map_.table) - 1, 0
    text = requests.tokens[start : requests.ends[request]]
    if at != requests.reply_starts[request] or len(text) < n:
        return
    map_.state[_INDEXED] = -1
    for place in range(n):
        slot = (slot * _MULTIPLIER + text[place]) & mask
    for place in range(len(text) - n):
        map_.slots[place] = slot & mask
        change = text[place + n] - text[place] * map_.oldest_weight
        slot = wrapping_add(wrapping_multiply(slot, _MULTIPLIER), change)
    map_.slots[len(text) - n] = slot & mask
    for word in range(len(map_.asked)):
        map_.asked[word] = 0
    for place in range(max(0, at - start - n), len(text) - n + 1):
        slot = map_.slots[place]
        map_.asked[slot >> 6] = map_.asked[slot >> 6] | 1 << (slot & 63)
    if not map_.min_hits:
        return
    for place in range(len(text) - n, -1, -1):
        slot = map_.slots[place]
        if _is_asked(map_, slot):
            map_.next_in_slot[place] = map_.first_in_slot[slot] - start
            map_.first_in_slot[slot] = start + place


@inlined
def _match(map_: _Map, history: I32, start: int, prompt_size: int) -> int:
    """Where the key starts in the history, or 0. It also indexes the starts that are due."""
    n, key, indexed = map_.n, len(history) - map_.n, map_.state[_INDEXED]
    slot, table, slots = map_.slots[key], map_.table, map_.slots
    match: int = table[slot] - start
    if match <= 0 or not _are_equal(history, match, key, n):
        match = 0
    if indexed < 0:  # Going up and overwriting is the same as going down and keeping.
        for place in range(1, prompt_size - n - map_.m):
            if _is_asked(map_, slots[place]):
                table[slots[place]] = start + place
                if slots[place] == slot and _are_equal(history, place, key, n):
                    match = place
    last = key - map_.m - 2
    for place in range(last, max(prompt_size, indexed), -1):
        if not match and slots[place] == slot and _are_equal(history, place, key, n):
            match = place
        if table[slots[place]] <= start:
            table[slots[place]] = start + place
    map_.state[_INDEXED] = last
    return match


@inlined
def _record_of(map_: _Map, tokens: I32, start: int, match: int) -> int:
    records, slot = map_.records, map_.slots[match]
    mask = len(records) // _RECORD_SIZE - 1
    record = (shift_down(wrapping_multiply(slot, 0x2545F4914F6CDD1D), 32) & mask) * _RECORD_SIZE
    while records[record + _KEY] > start:
        if _are_equal(tokens, records[record + _KEY] - 1, start + match, map_.n):
            return record
        record = record + _RECORD_SIZE if record + _RECORD_SIZE < len(records) else 0
    for field in range(_RECORD_SIZE):
        records[record + field] = 0
    records[record + _KEY], records[record + _VALUES + _ACCEPTED] = start + match + 1, map_.m
    if map_.min_hits:
        records[record + _COUNTED] = map_.first_in_slot[slot] - start
    return record


@kernel
def _vote(map_: _Map, history: I32, record: I32, match: int) -> int:
    """Count the values from the last place that was counted through the match. Give the one
    that stands out, or 0."""
    n, place, best, total = map_.n, record[_COUNTED], _VALUES, 0
    while place <= match:
        value = _VALUES if _are_equal(history, place, match, n) else _RECORD_SIZE
        while value < _RECORD_SIZE:
            if not record[value + _COUNT]:
                record[value + _POSITION], record[value + _ACCEPTED] = place + n, map_.m
            if _are_equal(history, record[value + _POSITION], place + n, map_.m):
                record[value + _COUNT] = min(record[value + _COUNT] + 1, _HIGHEST_COUNT)
                break
            value += _VALUE_SIZE
        place = map_.next_in_slot[place]  # the key itself is in the list, and ends the loop
    record[_COUNTED] = match
    for value in range(_VALUES, _RECORD_SIZE, _VALUE_SIZE):
        total += record[value + _COUNT]
        best = value if record[value + _COUNT] > record[best + _COUNT] else best
    return best if 3 * record[best + _COUNT] >= 2 * total else 0


@inlined
def _propose(map_: _Map, requests: Requests, request: int, at: int) -> I32:
    start, n, records = requests.starts[request], map_.n, map_.records
    history = requests.tokens[start:at]
    if len(history) <= 2 * n + map_.m:
        return history[:0]
    match = _match(map_, history, start, requests.reply_starts[request] - start)
    if not match:
        return history[:0]
    record, value = _record_of(map_, requests.tokens, start, match), _VALUES
    if map_.min_hits:
        records[record + _HITS] = min(records[record + _HITS] + 1, _HIGHEST_COUNT)
        is_due = records[record + _HITS] >= map_.min_hits
        value = _vote(map_, history, records[record:], match) if is_due else 0
    map_.state[_DRAFTING] = record + value
    return history[match + n : match + n + (records[record + value + _ACCEPTED] if value else 0)]


@inlined
def _after_verify(map_: _Map, proposed: int, accepted: int) -> None:
    if map_.shrinks:
        map_.records[map_.state[_DRAFTING] + _ACCEPTED] = accepted


class LlamacppMapK(Drafter):
    name = "llamacpp-map-k"
    engine = "llama.cpp"
    support: ClassVar[tuple[Support, ...]] = (
        Support(engines.LLAMA_CPP, since=engines.SECOND_BUILD, fixed_keys={"shrinks": 1}),
        Support(
            engines.LLAMA_CPP,
            since=engines.FIRST_BUILD,
            through=engines.FIRST_BUILD,
            fixed_keys={"shrinks": 0},
        ),
    )
    keys: ClassVar = {
        "n": match_length(12, searched_values=()),
        "m": draft_length(48, searched_values=()),
        "min_hits": Number(1, least=1, most=_HIGHEST_COUNT),
        "shrinks": Number(1, least=0, most=1, is_hidden_at_default=True),
    }
    default_sweep = ("",)
    hooks = Hooks(_Map, _propose, observe=_observe, after_verify=_after_verify)
    caveat = (
        "The figures for ngram-map are too high. When llama.cpp's server reuses a slot for a new "
        "request, it looks for no matches in the start of the prompt, but the replay does."
    )
    replay_is_optimistic = True
    slots = 1 << 18
    counts_values = False

    @staticmethod
    def longest_draft(values: Values) -> int:
        return int(values["m"])

    @classmethod
    def engine_settings(cls, values: Values, engine: Engine) -> str:
        spec_type = cls.name.replace("llamacpp", "ngram")
        prefix = f"--spec-{spec_type}"
        if engine.version == engines.FIRST_BUILD:
            prefix = "--spec-ngram-map-k"  # That build accepts k4v's own flags, but ignores them.
        flags = [
            f"--spec-type {spec_type}",
            f"{prefix}-size-n {values['n']}",
            f"{prefix}-size-m {values['m']}",
        ]
        if cls.counts_values:
            flags.append(f"{prefix}-min-hits {values['min_hits']}")
        return " ".join(flags)

    def states(self, requests: Requests) -> Iterator[tuple[int, _Map]]:
        longest_request = (requests.ends - requests.starts).max()
        longest_reply = int((requests.ends - requests.reply_starts).max())
        # A step adds at most one record, so their table stays under half full.
        records = 2 << longest_reply.bit_length()
        slots, next_in_slot = np.empty((2, longest_request), np.int32)
        for setting, values in enumerate(self.settings):
            state = _Map(
                n=values["n"],
                m=values["m"],
                min_hits=values["min_hits"] if self.counts_values else 0,
                shrinks=values["shrinks"],
                oldest_weight=pow(_MULTIPLIER, values["n"], self.slots),
                table=np.zeros(self.slots, np.int32),
                slots=slots,
                asked=np.zeros(math.ceil(self.slots / 64), np.int64),
                first_in_slot=np.zeros(self.slots if self.counts_values else 0, np.int32),
                next_in_slot=next_in_slot,
                records=np.zeros(records * _RECORD_SIZE, np.int32),
                state=np.zeros(2, np.int64),
            )
            yield setting, state


class LlamacppMapK4v(LlamacppMapK):
    name = "llamacpp-map-k4v"
    support = (Support(engines.LLAMA_CPP, since=engines.FIRST_BUILD, fixed_keys={"shrinks": 1}),)
    counts_values = True
