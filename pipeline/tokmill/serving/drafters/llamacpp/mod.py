"""llama.cpp's ngram-mod has one table for all requests, from an n-gram's hash to the next token.

Upstream empties the table after a run of poor drafts and then adds the whole history again, which
takes quadratic time. Here each entry has the number of the *generation* that wrote it, and every
request starts a new generation. An entry counts only from a *least generation* on. Raising that
past the present generation empties the table, and lowering it again brings back this request's
history.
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
_ADDING_LAG = 32  # Upstream adds new n-grams only once it is more than so many tokens behind.
_MILLION = 10**6

# These are the indices of `_Table.state`.
_GENERATION = 0
_LEAST_GENERATION = 1
_USED = 2  # how many entries count
_OWN_USED = 3  # how many entries are of the present generation
_POOR_RUN = 4  # how many poor drafts there have been in a row
_MARK = 5  # upstream's count of the n-grams of this request that it has added
_ADDED = 6  # how many n-grams of this request have been added in the present generation
_LACKS_PROMPT = 7  # whether the table was too full, and so was emptied, after the prompt went in
_STATE_SIZE = 8


class _Table(Bundle):
    # The number of entries is a power of two, so only the hash's low bits are ever needed.
    entries: I64  # generation << 32 | token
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
    least, own, used, own_used = state[_LEAST_GENERATION], state[_GENERATION], 0, 0
    for start in range(first, stop):
        generation = table.entries[slot] >> 32
        used, own_used = used + (generation < least), own_used + (generation != own)
        table.entries[slot] = own << 32 | history[start + table.n]
        slot = _next_slot(table, slot, history, start)
    state[_USED] += used
    state[_OWN_USED] += own_used


@inlined
def _observe(table: _Table, requests: Requests, request: int, at: int) -> None:
    state, start = table.state, requests.starts[request]
    if at == requests.reply_starts[request]:
        state[_MARK] = state[_ADDED] = max(0, at - start - table.n)
        state[_GENERATION], state[_OWN_USED] = state[_GENERATION] + 1, 0
        _add(table, requests.tokens[start:at], 0, state[_ADDED])
        state[_LACKS_PROMPT] = 4 * state[_USED] > len(table.entries)
        if state[_LACKS_PROMPT]:
            state[_GENERATION] = state[_LEAST_GENERATION] = state[_GENERATION] + 1
            state[_USED] = state[_OWN_USED] = 0


@inlined
def _propose(table: _Table, requests: Requests, request: int, at: int) -> I32:
    history = requests.tokens[requests.starts[request] : at]
    state, window, n, size = table.state, table.window, table.n, 0
    if len(history) <= n:
        return window[:0]
    if state[_MARK] + _ADDING_LAG < len(history) - 1:
        if state[_LEAST_GENERATION] > state[_GENERATION]:  # emptied, so all of the history is due
            if state[_LACKS_PROMPT]:
                state[_GENERATION] += 1
                state[_OWN_USED] = state[_ADDED] = state[_LACKS_PROMPT] = 0
            state[_LEAST_GENERATION], state[_USED] = state[_GENERATION], state[_OWN_USED]
        _add(table, history, state[_ADDED], len(history) - 1 - n)
        state[_MARK] = state[_ADDED] = len(history) - 1 - n
    copy(history[len(history) - n :], window)
    slot = _slot_of(table, window, 0)
    while n + size < len(window) and table.entries[slot] >> 32 >= state[_LEAST_GENERATION]:
        window[n + size] = table.entries[slot] & 0xFFFFFFFF
        slot = _next_slot(table, slot, window, size)
        size += 1
    return window[n : n + size if size >= table.min_draft else n]


@inlined
def _after_verify(table: _Table, proposed: int, accepted: int) -> None:
    state, is_poor = table.state, _MILLION * accepted < table.reset_below * proposed
    state[_POOR_RUN] = state[_POOR_RUN] + 1 if is_poor else 0
    if state[_POOR_RUN] == table.reset_after:
        state[_LEAST_GENERATION] = state[_GENERATION] + 1
        state[_USED] = state[_POOR_RUN] = state[_MARK] = 0


class LlamacppMod(Drafter):
    name = "llamacpp-mod"
    engine = "llama.cpp"
    support = (
        Support(
            engines.LLAMA_CPP,
            since=engines.SECOND_BUILD,
            fixed_keys={"reset_after": 5, "reset_below": 0.25},
        ),
        Support(
            engines.LLAMA_CPP,
            since=engines.FIRST_BUILD,
            through=engines.FIRST_BUILD,
            fixed_keys={"reset_after": 3, "reset_below": 0.5},
        ),
    )
    keys: ClassVar = {
        "n": match_length(24, searched_values=(2, 3, 4, 6, 8, 12, 16, 24, 32)),
        "min": Number(48, least=0, most=LONGEST_DRAFT),
        "max": draft_length(64, searched_values=(1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)),
        "reset_after": Number(5, least=1, most=10**9, is_hidden_at_default=True),
        "reset_below": Number(0.25, least=0.0, most=1.0, is_hidden_at_default=True),
    }
    default_sweep = ("", "n=3,min=1,max=3|8", "n=12,min=1,max=8|32")
    hooks = Hooks(_Table, _propose, observe=_observe, after_verify=_after_verify)
    slots = 4 << 20

    def __init__(self, settings: Sequence[Values]) -> None:
        super().__init__(settings)
        self._tables = [self._new_table(values) for values in settings]

    def _new_table(self, values: Values) -> _Table:
        state = np.zeros(_STATE_SIZE, np.int64)
        state[_LEAST_GENERATION] = 1  # So an entry that was never written does not count.
        return _Table(
            entries=np.zeros(self.slots, np.int64),
            state=state,
            n=values["n"],
            multiplier=_MULTIPLIER % self.slots,
            oldest_weight=pow(_MULTIPLIER, values["n"], self.slots),
            window=np.empty(values["n"] + values["max"], np.int32),
            min_draft=values["min"],
            reset_after=values["reset_after"],
            reset_below=round(values["reset_below"] * _MILLION),
        )

    @classmethod
    def completed(cls, given: Values) -> Values:
        values = super().completed(given)
        check_order(values)
        return values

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
