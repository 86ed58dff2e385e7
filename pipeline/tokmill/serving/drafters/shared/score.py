"""Verifying drafts against the logged reply, and counting the outcome.

A step with no draft emits one token and leaves no trace here: steps are tokens less those saved.
"""

from dataclasses import dataclass

import numpy as np

from tokmill.jit.arrays import I32, I64, Bundle
from tokmill.jit.kernel import inlined
from tokmill.serving.drafters.shared.requests import Requests

SAVED, DRAFTS, DRAFTED, ACCEPTED = range(4)
COUNTS = 4


@dataclass(frozen=True, eq=False)
class Score(Bundle):
    requests: Requests
    counts: I64  # by setting, request and kind of count
    # By setting, request and accepted length: the number of drafts. A request has a bin for each
    # length that it could reach, from `bin_starts[request]` on.
    bins: I32
    bin_starts: I64


def new_score(requests: Requests, settings: int, longest_draft: int) -> Score:
    widths = np.minimum(requests.ends - requests.reply_starts, longest_draft) + 1
    bin_starts = np.concatenate([[0], np.cumsum(widths)])
    counts = np.zeros(settings * len(widths) * COUNTS, np.int64)
    return Score(requests, counts, np.zeros(settings * bin_starts[-1], np.int32), bin_starts)


@inlined
def _accepted_count(requests: Requests, request: int, at: int, draft: I32) -> int:
    """How many of the draft's first tokens are those of the reply from `at` on."""
    most, count = min(len(draft), requests.ends[request] - at), 0
    while count < most and draft[count] == requests.tokens[at + count]:
        count += 1
    return count


@inlined
def verify(score: Score, setting: int, request: int, at: int, draft: I32) -> int:
    """Take the step that starts at `at`, and give where the next starts. The draft may be empty.

    That is `at + accepted + 1`, which is past the end if the draft reached it.
    """
    if len(draft) == 0:
        return at + 1
    accepted = _accepted_count(score.requests, request, at, draft)
    requests = len(score.requests.ends)
    row = (setting * requests + request) * COUNTS
    score.counts[row + SAVED] += min(accepted, score.requests.ends[request] - at - 1)
    score.counts[row + DRAFTS] += 1
    score.counts[row + DRAFTED] += len(draft)
    score.counts[row + ACCEPTED] += accepted
    score.bins[setting * score.bin_starts[requests] + score.bin_starts[request] + accepted] += 1
    return at + accepted + 1
