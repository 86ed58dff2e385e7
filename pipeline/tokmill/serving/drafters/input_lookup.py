"""This is node-llama-cpp's InputLookupTokenPredictor.

It finds the end of the history in an input, which is the prompt or the last user message, and puts
a *cursor* after that match. It drafts from the cursor, and searches again only when the reply has
stopped following the input.
"""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from tokmill.base.array_types import I32, I64
from tokmill.jit.arrays import Bundle
from tokmill.jit.kernel import inlined
from tokmill.serving import engines
from tokmill.serving.drafters.shared.decoding import Hooks
from tokmill.serving.drafters.shared.drafter import (
    LONGEST_MATCH,
    SEARCHED_MATCH_LENGTHS,
    Drafter,
    Number,
    Values,
    Word,
    draft_length,
    match_length,
)
from tokmill.serving.drafters.shared.matches import MatchSearch, by_rising_cap, in_input
from tokmill.serving.drafters.shared.requests import Requests
from tokmill.serving.engines import Engine, Support

LAST_USER = "last-user"

# These are the indices of `_Input.state`.
_CURSOR = 0
_SEEN = 1  # where the history ended when the cursor was last moved


def longest_match(values: Values) -> int:
    """Return `max`, raised to `min`. Upstream does that even to 0, which it means as no limit."""
    return int(max(values["max"], values["min"]))


class _Input(Bundle):
    matches: MatchSearch
    ends: I64  # where each request's input ends; a cursor that stands there is no cursor
    shortest: int
    min_draft: int
    k: int
    state: I64


@inlined
def _propose(search: _Input, requests: Requests, request: int, at: int) -> I32:
    tokens, end = requests.tokens, search.ends[request]
    cursor, seen = search.state[_CURSOR], search.state[_SEEN]
    if at == requests.reply_starts[request] or seen < requests.reply_starts[request]:
        cursor = end
    while seen < at and cursor < end:
        cursor, seen = cursor + 1 if tokens[cursor] == tokens[seen] else end, seen + 1
    place = at + search.matches.shifts[request]
    if cursor == end and search.matches.length[place] >= search.shortest:
        source = search.matches.earliest[place]
        cursor = source if min(search.k, end - source) >= search.min_draft else end
    search.state[_CURSOR], search.state[_SEEN] = cursor, at
    return tokens[cursor : min(cursor + search.k, end)]


class InputLookup(Drafter):
    name = "input-lookup"
    engine = "node-llama-cpp"
    support = (Support(engines.NODE_LLAMA_CPP),)
    keys: ClassVar = {
        "min": match_length(1),
        "max": Number(0, least=0, most=LONGEST_MATCH, searched_values=SEARCHED_MATCH_LENGTHS),
        "min_draft": draft_length(1, searched_values=()),
        "k": draft_length(3),
        "scope": Word("prompt", choices=("prompt", LAST_USER)),
    }
    default_sweep = ("", "min=1|3,max=8,k=1|3|8|16|32")
    hooks = Hooks(_Input, _propose, drafts_first_token=True)
    shares_work = True
    caveat = "node-llama-cpp 3.22.3 accepts at most one draft token a step, and so gains less."

    @staticmethod
    def longest_draft(values: Values) -> int:
        # Upstream raises `k` to `min`, and not to `min_draft`.
        return int(max(values["k"], values["min"]))

    @classmethod
    def engine_settings(cls, values: Values, engine: Engine) -> str:
        return (
            "new InputLookupTokenPredictor({{patternLength: {{min: {min}, max: {max}}}, "
            "predictionLength: {{min: {min_draft}, max: {k}}}}})"
        ).format(**values)

    def states(self, requests: Requests) -> Iterator[tuple[int, _Input]]:
        # Settings that search the same text share one search.
        sharing: dict[tuple[str, int], list[int]] = {}
        for setting, values in enumerate(self.settings):
            sharing.setdefault((values["scope"], values["min_draft"]), []).append(setting)
        for (scope, min_draft), settings in sharing.items():
            yield from self._states_of_search(requests, scope, min_draft, settings)

    def _states_of_search(
        self, requests: Requests, scope: str, min_draft: int, settings: list[int]
    ) -> Iterator[tuple[int, _Input]]:
        if scope == LAST_USER:
            starts = requests.message_starts
            ends = requests.starts
        else:
            starts = requests.starts
            ends = requests.reply_starts
        shortest = min(self.settings[setting]["min"] for setting in settings)
        matches = in_input(requests, starts, last_ends=ends - min_draft + 1, shortest=shortest)
        caps = {setting: longest_match(self.settings[setting]) for setting in settings}
        for setting in by_rising_cap(matches, caps):
            values = self.settings[setting]
            state = _Input(
                matches=matches,
                ends=ends,
                shortest=values["min"],
                min_draft=min_draft,
                k=self.longest_draft(values),
                state=np.full(2, -1, np.int64),
            )
            yield setting, state
