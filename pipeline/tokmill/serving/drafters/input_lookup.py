"""node-llama-cpp's InputLookupTokenPredictor: it searches the input, then follows a cursor."""

from typing import ClassVar

from tokmill.jit.arrays import I64
from tokmill.jit.kernel import kernel
from tokmill.serving.drafters.shared.drafter import (
    LONGEST_MATCH,
    Drafter,
    Number,
    Values,
    Word,
    draft_length,
    match_length,
)
from tokmill.serving.drafters.shared.matches import Matches, by_rising_cap, in_input
from tokmill.serving.drafters.shared.requests import Requests
from tokmill.serving.drafters.shared.score import Score, verify

LAST_USER = "last-user"


def longest_match(values: Values) -> int:
    """Upstream means 0 as no limit, but raises it to `min` like any other value."""
    return int(max(values["max"], values["min"]))


class InputLookup(Drafter):
    name = "input-lookup"
    engine = "node-llama-cpp"
    keys: ClassVar = {
        "min": match_length(1),
        "max": Number(0, 0, LONGEST_MATCH),
        "min_draft": draft_length(1),
        "k": draft_length(3),
        "scope": Word("prompt", ("prompt", LAST_USER)),
    }
    default_sweep = ("", "min=1..2,max=5,k=2|3|5|10")

    @staticmethod
    def longest_draft(values: Values) -> int:
        return int(max(values["k"], values["min"]))  # upstream does not look at `min_draft` here

    @classmethod
    def engine_settings(cls, values: Values) -> str:
        return (
            "new InputLookupTokenPredictor({{patternLength: {{min: {min}, max: {max}}}, "
            "predictionLength: {{min: {min_draft}, max: {k}}}}})"
        ).format(**values)

    def replay(self, requests: Requests, score: Score) -> None:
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
                values = self.settings[setting]
                k = self.longest_draft(values)
                _replay_input_lookup(matches, score, setting, ends, values["min"], min_draft, k)


@kernel
def _replay_input_lookup(
    matches: Matches,
    score: Score,
    setting: int,
    input_ends: I64,
    shortest: int,
    min_draft: int,
    k: int,
) -> None:
    requests, tokens = score.requests, score.requests.tokens
    for request in range(len(requests.ends)):
        at, end = requests.reply_starts[request], requests.ends[request]
        cursor = input_end = input_ends[request]  # a cursor at the end is as good as none
        while at < end:
            place = at + matches.shifts[request]
            if cursor == input_end and matches.length[place] >= shortest:
                source = matches.earliest[place]
                cursor = source if min(k, input_end - source) >= min_draft else input_end
            after = verify(score, setting, request, at, tokens[cursor : min(cursor + k, input_end)])
            # The accepted tokens are the cursor's own, so only the last one can clear it.
            cursor += after - 1 - at
            is_followed = (
                after <= end and cursor < input_end and tokens[cursor] == tokens[after - 1]
            )
            at, cursor = after, cursor + 1 if is_followed else input_end
