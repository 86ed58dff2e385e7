"""Verifying drafts against the logged reply, and counting the outcome.

A step with no draft emits one token and leaves no trace here: steps are tokens less those saved.
"""

import numpy as np

from tokmill.base.array_types import I32, I64
from tokmill.jit.arrays import Bundle
from tokmill.jit.kernel import inlined
from tokmill.serving.drafters.shared.requests import Requests

SAVED, DRAFTS, DRAFTED, ACCEPTED = range(4)
COUNTS = 4


class Score(Bundle):
    """A request has some bins for each setting, from `bin_starts[request]` on: more than its
    drafts can have accepted lengths, or sizes."""

    requests: Requests
    counts: I64  # by setting, request and kind of count
    bin_starts: I64
    by_accepted: I32  # the number of drafts, in the bin of their accepted length
    by_size: I32  # and in a hash table by their size,
    sizes: I32  # which is here, or 0 in a free bin


def new_score(requests: Requests, settings: int, longest_draft: int) -> Score:
    widths = np.minimum(requests.ends - requests.reply_starts, longest_draft) + 1
    bin_starts = np.concatenate([[0], np.cumsum(widths)])
    counts = np.zeros(settings * len(widths) * COUNTS, np.int64)
    return Score(requests, counts, bin_starts, *np.zeros((3, settings * bin_starts[-1]), np.int32))


@inlined
def verify(score: Score, setting: int, request: int, at: int, draft: I32) -> int:
    """Take the step that starts at `at`, and give how many tokens of the draft are accepted."""
    requests, accepted = score.requests, 0
    left = requests.ends[request] - at
    while accepted < min(len(draft), left) and draft[accepted] == requests.tokens[at + accepted]:
        accepted += 1
    row = (setting * len(requests.ends) + request) * COUNTS
    score.counts[row + SAVED] += min(accepted, left - 1)
    score.counts[row + DRAFTS] += 1
    score.counts[row + DRAFTED] += len(draft)
    score.counts[row + ACCEPTED] += accepted

    first = setting * score.bin_starts[len(requests.ends)] + score.bin_starts[request]
    score.by_accepted[first + accepted] += 1
    last = first + score.bin_starts[request + 1] - score.bin_starts[request] - 1
    place = min(first + len(draft), last)
    while score.sizes[place] and score.sizes[place] != len(draft):
        place = place - 1 if place > first else last
    score.sizes[place] = len(draft)
    score.by_size[place] += 1
    return accepted
