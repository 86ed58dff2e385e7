"""llama.cpp's ngram-mod: one table for all requests, from an n-gram's hash to the next token.

Upstream empties the table after a run of poor drafts and then adds the whole history again, which
takes quadratic time. Here an entry has a stamp, and counts only if that is recent enough. To empty
the table is to raise that bar, and to add the history again is to lower it to this request's stamp.
"""

from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np

from tokmill.base.array_types import I32, I64
from tokmill.jit.arrays import Bundle
from tokmill.jit.intrinsics import copy
from tokmill.jit.kernel import inlined, kernel
from tokmill.serving import engines
from tokmill.serving.drafters.shared.decoding import Hooks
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
from tokmill.serving.engines import Engine, Support

_MULTIPLIER = 6364136223846793005
_ADDING_LAG = 32
_MILLION = 10**6

# The places of `_Table.state`. "Own" slots are those with the current stamp. MARK is upstream's
# count of the n-grams that it has added, and ADDED that of those which have the current stamp.
_STAMP, _LEAST_STAMP, _USED, _OWN_USED, _POOR_RUN, _MARK, _ADDED, _LACKS_PROMPT = range(8)


class _Table(Bundle):
    # A power of two of them, so the hash's low bits are all that is ever needed.
    entries: I64  # stamp << 32 | token
    state: I64
    n: int
    multiplier: int
    oldest_weight: int  # multiplier ** n
    window: I32  # the history's last n tokens, then the draft
    min_draft: int
    reset_after: int
    reset_below: int  # in millionths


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
    least, own, used, own_used = state[_LEAST_STAMP], state[_STAMP], 0, 0
    for start in range(first, stop):
        stamp = table.entries[slot] >> 32
        used, own_used = used + (stamp < least), own_used + (stamp != own)
        table.entries[slot] = own << 32 | history[start + table.n]
        slot = _next_slot(table, slot, history, start)
    state[_USED] += used
    state[_OWN_USED] += own_used


@inlined
def _observe(table: _Table, requests: Requests, request: int, at: int) -> None:
    state, start = table.state, requests.starts[request]
    if at == requests.reply_starts[request]:
        state[_MARK] = state[_ADDED] = max(0, at - start - table.n)
        state[_STAMP], state[_OWN_USED] = state[_STAMP] + 1, 0
        _add(table, requests.tokens[start:at], 0, state[_ADDED])
        state[_LACKS_PROMPT] = 4 * state[_USED] > len(table.entries)
        if state[_LACKS_PROMPT]:
            state[_STAMP] = state[_LEAST_STAMP] = state[_STAMP] + 1
            state[_USED] = state[_OWN_USED] = 0


@inlined
def _propose(table: _Table, requests: Requests, request: int, at: int) -> I32:
    history = requests.tokens[requests.starts[request] : at]
    state, window, n, size = table.state, table.window, table.n, 0
    if len(history) <= n:
        return window[:0]
    if state[_MARK] + _ADDING_LAG < len(history) - 1:
        if state[_LEAST_STAMP] > state[_STAMP]:  # emptied, so all of the history is due
            if state[_LACKS_PROMPT]:
                state[_STAMP] += 1
                state[_OWN_USED] = state[_ADDED] = state[_LACKS_PROMPT] = 0
            state[_LEAST_STAMP], state[_USED] = state[_STAMP], state[_OWN_USED]
        _add(table, history, state[_ADDED], len(history) - 1 - n)
        state[_MARK] = state[_ADDED] = len(history) - 1 - n
    copy(history[len(history) - n :], window)
    slot = _slot_of(table, window, 0)
    while n + size < len(window) and table.entries[slot] >> 32 >= state[_LEAST_STAMP]:
        window[n + size] = table.entries[slot] & 0xFFFFFFFF
        slot = _next_slot(table, slot, window, size)
        size += 1
    return window[n : n + size if size >= table.min_draft else n]


@inlined
def _after_verify(table: _Table, proposed: int, accepted: int) -> None:
    state, is_poor = table.state, _MILLION * accepted < table.reset_below * proposed
    state[_POOR_RUN] = state[_POOR_RUN] + 1 if is_poor else 0
    if state[_POOR_RUN] == table.reset_after:
        state[_LEAST_STAMP] = state[_STAMP] + 1
        state[_USED] = state[_POOR_RUN] = state[_MARK] = 0


class LlamacppMod(Drafter):
    name = "llamacpp-mod"
    engine = "llama.cpp"
    support = (
        Support(engines.LLAMA_CPP, (9223,), fixed_keys={"reset_after": 5, "reset_below": 0.25}),
        Support(engines.LLAMA_CPP, (9222,), (9222,), {"reset_after": 3, "reset_below": 0.5}),
    )
    keys: ClassVar = {
        "n": match_length(24, (2, 3, 4, 6, 8, 12, 16, 24, 32)),
        "min": Number(48, 0, LONGEST_DRAFT),
        "max": draft_length(64, (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)),
        "reset_after": Number(5, 1, 10**9, is_hidden_at_default=True),
        "reset_below": Number(0.25, 0.0, 1.0, is_hidden_at_default=True),
    }
    default_sweep = ("", "n=3,min=1,max=3|8", "n=12,min=1,max=8|32")
    hooks = Hooks(_Table, _propose, observe=_observe, after_verify=_after_verify)
    slots = 4 << 20

    def __init__(self, settings: Sequence[Values]) -> None:
        super().__init__(settings)
        self._tables = [
            _Table(
                entries=np.zeros(self.slots, np.int64),
                state=np.array([0, 1, 0, 0, 0, 0, 0, 0], np.int64),
                n=values["n"],
                multiplier=_MULTIPLIER % self.slots,
                oldest_weight=pow(_MULTIPLIER, values["n"], self.slots),
                window=np.empty(values["n"] + values["max"], np.int32),
                min_draft=values["min"],
                reset_after=values["reset_after"],
                reset_below=round(values["reset_below"] * _MILLION),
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
    def engine_settings(cls, values: Values, engine: Engine) -> str:
        return (
            "--spec-type ngram-mod --spec-ngram-mod-n-match {n} --spec-ngram-mod-n-min {min} "
            "--spec-ngram-mod-n-max {max}"
        ).format(**values)

    def states(self, requests: Requests) -> Iterator[tuple[int, _Table]]:
        return enumerate(self._tables)
