"""The fewest steps that copying one span of the request's history could take.

It drafts the longest span that will be accepted. That is optimal: the rest of a span is a span
too, so starting a step later never makes it end sooner.
"""

from typing import ClassVar

from tokmill.jit.kernel import kernel
from tokmill.serving.drafters.shared.drafter import Values, match_length
from tokmill.serving.drafters.shared.history_drafter import HistoryDrafter
from tokmill.serving.drafters.shared.matches import Matches
from tokmill.serving.drafters.shared.score import Score, verify


class Ceiling(HistoryDrafter):
    name = "ceiling"
    engine = None
    keys: ClassVar = {"k": match_length(10)}
    default_sweep = ("k=1|2|3|5|8|12|24",)
    longest_match_key = "k"

    def replay_setting(self, matches: Matches, score: Score, setting: int, values: Values) -> None:
        _replay_ceiling(matches, score, setting)


@kernel
def _replay_ceiling(matches: Matches, score: Score, setting: int) -> None:
    requests = score.requests
    for request in range(len(requests.ends)):
        at = requests.reply_starts[request]
        while at < requests.ends[request]:
            stop = at + matches.copyable[at + matches.shifts[request]]
            at = verify(score, setting, request, at, requests.tokens[at:stop])
