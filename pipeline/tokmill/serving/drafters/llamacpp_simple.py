"""llama.cpp's ngram-simple: what follows the latest match of exactly n tokens."""

from typing import ClassVar

from tokmill.jit.kernel import kernel
from tokmill.serving.drafters.shared.drafter import Values, draft_length, match_length
from tokmill.serving.drafters.shared.history_drafter import HistoryDrafter
from tokmill.serving.drafters.shared.matches import Matches
from tokmill.serving.drafters.shared.score import Score, verify


class LlamacppSimple(HistoryDrafter):
    name = "llamacpp-simple"
    engine = "llama.cpp"
    keys: ClassVar = {"n": match_length(12), "m": draft_length(48)}
    default_sweep = ("", "n=2..4,m=4|8|16", "n=8,m=16")
    longest_match_key = shortest_match_key = "n"

    @staticmethod
    def longest_draft(values: Values) -> int:
        return int(values["m"])

    @classmethod
    def engine_settings(cls, values: Values) -> str:
        return (
            "--spec-type ngram-simple --spec-ngram-simple-size-n {n} --spec-ngram-simple-size-m {m}"
        ).format(**values)

    def replay_setting(self, matches: Matches, score: Score, setting: int, values: Values) -> None:
        _replay_llamacpp_simple(matches, score, setting, values["n"], values["m"])


@kernel
def _replay_llamacpp_simple(matches: Matches, score: Score, setting: int, n: int, m: int) -> None:
    requests = score.requests
    for request in range(len(requests.ends)):
        start, shift = requests.starts[request], matches.shifts[request]
        at = max(requests.reply_starts[request] + 1, start + n + m + 3)
        while at < requests.ends[request]:
            # The search leaves out the match that ends one token back, so that one's own latest
            # match takes its place.
            place = at + shift
            if matches.length[place] == n and matches.latest[place] == at - 1:
                place -= 1
            source = matches.latest[place] if matches.length[place] == n else at
            stop = min(source + m, at - 1)
            if source - n > start and stop - source >= n:
                at = verify(score, setting, request, at, requests.tokens[source:stop])
            else:
                at += 1
