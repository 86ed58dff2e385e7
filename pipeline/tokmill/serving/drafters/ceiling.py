"""The ceiling takes the fewest steps that copying one span of the request's history could take.

It drafts the longest span that will be accepted. That is optimal: the rest of a span is a span
too, so starting a step later never makes it end sooner.
"""

from typing import ClassVar

from tokmill.base.array_types import I32
from tokmill.jit.kernel import inlined
from tokmill.serving.drafters.shared.decoding import Hooks
from tokmill.serving.drafters.shared.drafter import Values, match_length
from tokmill.serving.drafters.shared.history_drafter import HistoryDrafter
from tokmill.serving.drafters.shared.matches import MatchSearch
from tokmill.serving.drafters.shared.requests import Requests


@inlined
def _propose(matches: MatchSearch, requests: Requests, request: int, at: int) -> I32:
    return requests.tokens[at : at + matches.copyable[at + matches.shifts[request]]]


class Ceiling(HistoryDrafter):
    name = "ceiling"
    engine = None
    keys: ClassVar = {"k": match_length(10, searched_values=())}
    default_sweep = ("k=1|2|3|5|8|12|24",)
    hooks = Hooks(MatchSearch, _propose, drafts_first_token=True)
    longest_match_key = "k"
    needs_latest_match = False

    def state(self, matches: MatchSearch, setting: int, values: Values) -> MatchSearch:
        return matches
