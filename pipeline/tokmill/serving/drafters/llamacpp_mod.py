"""llama.cpp's ngram-mod: one table for all requests, from an n-gram's hash to the next token.

Upstream empties the table after a run of poor drafts and then adds the whole history again, which
takes quadratic time. Here an entry has a stamp, and counts only if that is recent enough. To empty
the table is to raise that bar, and to add the history again is to lower it to this request's stamp.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tokmill.jit.arrays import I32, I64, Bundle
from tokmill.jit.intrinsics import copy
from tokmill.jit.kernel import inlined, kernel
from tokmill.serving.drafters.shared.drafter import (
    LONGEST_DRAFT,
    Drafter,
    Number,
    Values,
    check_order,
    draft_length,
    match_length,
)
from tokmill.serving.drafters.shared.requests import Requests
from tokmill.serving.drafters.shared.score import Score, verify

_MULTIPLIER = 6364136223846793005
_ADDING_LAG = 32
_POOR_DRAFTS = 5

# The places of `_Table.state`. "Own" slots are those with the current stamp.
_STAMP, _LEAST_STAMP, _USED, _OWN_USED, _POOR_RUN = range(5)


@dataclass(frozen=True, eq=False)
class _Table(Bundle):
    # A power of two of them, so the hash's low bits are all that is ever needed.
    entries: I64  # stamp << 32 | token
    state: I64
    n: int
    multiplier: int
    oldest_weight: int  # multiplier ** n
    window: I32  # the history's last n tokens, then the draft
    min_draft: int


class LlamacppMod(Drafter):
    name = "llamacpp-mod"
    engine = "llama.cpp"
    keys: ClassVar = {
        "n": match_length(24),
        "min": Number(48, 0, LONGEST_DRAFT),
        "max": draft_length(64),
    }
    default_sweep = ("", "n=4|12,min=4,max=16")
    slots = 4 << 20

    def __init__(self, settings: Sequence[Values]) -> None:
        super().__init__(settings)
        self._tables = [
            _Table(
                entries=np.zeros(self.slots, np.int64),
                state=np.array([0, 1, 0, 0, 0], np.int64),
                n=values["n"],
                multiplier=_MULTIPLIER % self.slots,
                oldest_weight=pow(_MULTIPLIER, values["n"], self.slots),
                window=np.empty(values["n"] + values["max"], np.int32),
                min_draft=values["min"],
            )
            for values in settings
        ]

    @classmethod
    def completed(cls, given: Values) -> Values:
        return check_order(super().completed(given))

    @staticmethod
    def remembers(values: Values) -> bool:
        return True

    @staticmethod
    def longest_draft(values: Values) -> int:
        return int(values["max"])

    @classmethod
    def engine_settings(cls, values: Values) -> str:
        return (
            "--spec-type ngram-mod --spec-ngram-mod-n-match {n} --spec-ngram-mod-n-min {min} "
            "--spec-ngram-mod-n-max {max}"
        ).format(**values)

    def replay(self, requests: Requests, score: Score) -> None:
        for setting, table in enumerate(self._tables):
            _replay_llamacpp_mod(table, score, setting)


@inlined
def _slot_of(table: _Table, tokens: I32, start: int) -> int:
    slot = 0
    for at in range(start, start + table.n):
        slot = (slot * table.multiplier + tokens[at]) & (len(table.entries) - 1)
    return slot


@inlined
def _next_slot(table: _Table, slot: int, tokens: I32, start: int) -> int:
    """From the slot of the n-gram at `start` to that of the one after it."""
    change: int = tokens[start + table.n] - tokens[start] * table.oldest_weight
    return (slot * table.multiplier + change) & (len(table.entries) - 1)


@kernel
def _add(table: _Table, history: I32, first: int, stop: int) -> None:
    """The n-grams that start from `first` up to `stop`."""
    state = table.state
    slot = _slot_of(table, history, first) if first < stop else 0
    for start in range(first, stop):
        stamp = table.entries[slot] >> 32
        state[_USED] += stamp < state[_LEAST_STAMP]
        state[_OWN_USED] += stamp != state[_STAMP]
        table.entries[slot] = state[_STAMP] << 32 | history[start + table.n]
        slot = _next_slot(table, slot, history, start)


@inlined
def _draft_size(table: _Table, last_tokens: I32) -> int:
    window, size = table.window, 0
    copy(last_tokens, window)
    slot = _slot_of(table, window, 0)
    while table.n + size < len(window) and table.entries[slot] >> 32 >= table.state[_LEAST_STAMP]:
        window[table.n + size] = table.entries[slot] & 0xFFFFFFFF
        slot = _next_slot(table, slot, window, size)
        size += 1
    return size if size >= table.min_draft else 0


@inlined
def _replay_request(table: _Table, score: Score, setting: int, request: int) -> None:
    requests, state, n = score.requests, table.state, table.n
    start = requests.starts[request]
    history = requests.tokens[start : requests.ends[request]]
    size = requests.reply_starts[request] - start
    mark = added = max(0, size - n)
    state[_STAMP], state[_OWN_USED] = state[_STAMP] + 1, 0
    _add(table, history, 0, added)
    lacks_prompt = 4 * state[_USED] > len(table.entries)
    if lacks_prompt:
        state[_STAMP] = state[_LEAST_STAMP] = state[_STAMP] + 1
        state[_USED] = state[_OWN_USED] = 0

    size = max(size, n) + 1
    while size < len(history):
        if mark + _ADDING_LAG < size - 1:
            if state[_LEAST_STAMP] > state[_STAMP]:  # emptied, so all of the history is due
                if lacks_prompt:
                    state[_STAMP] += 1
                    state[_OWN_USED], added, lacks_prompt = 0, 0, False
                state[_LEAST_STAMP], state[_USED] = state[_STAMP], state[_OWN_USED]
            _add(table, history, added, size - 1 - n)
            mark = added = size - 1 - n
        drafted = _draft_size(table, history[size - n : size])
        after = verify(score, setting, request, start + size, table.window[n : n + drafted]) - start
        if drafted:
            is_poor = 4 * (after - size - 1) < drafted
            state[_POOR_RUN] = state[_POOR_RUN] + 1 if is_poor else 0
            if state[_POOR_RUN] == _POOR_DRAFTS:
                state[_LEAST_STAMP] = state[_STAMP] + 1
                state[_USED] = state[_POOR_RUN] = mark = 0
        size = after


@kernel
def _replay_llamacpp_mod(table: _Table, score: Score, setting: int) -> None:
    for request in range(len(score.requests.ends)):
        _replay_request(table, score, setting, request)
