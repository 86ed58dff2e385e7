"""node-llama-cpp's InputLookupTokenPredictor: it searches the input, then follows a cursor."""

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
from tokmill.serving.drafters.shared.matches import Matches, by_rising_cap, in_input
from tokmill.serving.drafters.shared.requests import Requests
from tokmill.serving.engines import Engine, Support

LAST_USER = "last-user"
_CURSOR, _SEEN = range(2)  # the cursor is for the history that ends at the second


def longest_match(values: Values) -> int:
    """Upstream means 0 as no limit, but raises it to `min` like any other value."""
    return int(max(values["max"], values["min"]))


class _Input(Bundle):
    matches: Matches
    ends: I64  # of each request's input; a cursor there is as good as none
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
        "max": Number(0, 0, LONGEST_MATCH, SEARCHED_MATCH_LENGTHS),
        "min_draft": draft_length(1, searched_values=()),
        "k": draft_length(3),
        "scope": Word("prompt", ("prompt", LAST_USER)),
    }
    default_sweep = ("", "min=1|3,max=8,k=1|3|8|16|32")
    hooks = Hooks(_Input, _propose, drafts_first_token=True)
    shares_work = True
    caveat = "node-llama-cpp 3.22.3 accepts at most one draft token a step, and so gains less."

    @staticmethod
    def longest_draft(values: Values) -> int:
        return int(max(values["k"], values["min"]))  # upstream does not look at `min_draft` here

    @classmethod
    def engine_settings(cls, values: Values, engine: Engine) -> str:
        return (
            "new InputLookupTokenPredictor({{patternLength: {{min: {min}, max: {max}}}, "
            "predictionLength: {{min: {min_draft}, max: {k}}}}})"
        ).format(**values)

    def states(self, requests: Requests) -> Iterator[tuple[int, _Input]]:
        searches: dict[tuple[str, int], dict[int, int]] = {}
        for setting, values in enumerate(self.settings):
            caps = searches.setdefault((values["scope"], values["min_draft"]), {})
            caps[setting] = longest_match(values)
        for (scope, min_draft), caps in searches.items():
            starts, ends = requests.starts, requests.reply_starts
            if scope == LAST_USER:
                starts, ends = requests.message_starts, requests.starts
            shortest = min(self.settings[setting]["min"] for setting in caps)
            matches = in_input(requests, starts, ends - min_draft + 1, shortest)
            for setting in by_rising_cap(matches, caps):
                values, state = self.settings[setting], np.full(2, -1, np.int64)
                k = self.longest_draft(values)
                yield setting, _Input(matches, ends, values["min"], min_draft, k, state)
