"""This module verifies drafts against the logged reply, and counts the outcome.

A step with no draft emits one token and is not recorded here. The number of steps is therefore the
number of tokens, less the steps that drafts have saved.
"""

from typing import NamedTuple

import numpy as np

from tokmill.base.array_types import I32, I64
from tokmill.jit.arrays import Bundle
from tokmill.jit.kernel import inlined
from tokmill.serving.drafters.shared.requests import Requests

# `Score.counts` has these four counts for each setting and request.
SAVED, DRAFTS, DRAFTED, ACCEPTED = range(4)
COUNTS = 4


class Score(Bundle):
    """The score records what each setting has drafted for each request.

    Its two histograms have a section for each setting. In a section, a request's bins start at
    `bin_starts[request]`. It has enough of them for every accepted length, and for every different
    size, that its drafts can have.
    """

    requests: Requests
    counts: I64  # by setting, request and kind of count
    bin_starts: I64
    by_accepted: I32  # the number of drafts, in the bin of their accepted length
    by_size: I32  # the number of drafts, in a hash table by their size
    sizes: I32  # the size that each bin of `by_size` stands for, or 0 if the bin is free


class UsedBins(NamedTuple):
    """These arrays describe the bins of a score's histogram that are not empty."""

    indices: I64  # in the whole histogram
    settings: I64
    requests: I64
    offsets: I64  # from the request's first bin


def new_score(requests: Requests, settings: int, longest_draft: int) -> Score:
    """Return an empty score for these requests, and for so many settings."""
    reply_lengths = requests.ends - requests.reply_starts
    bins_by_request = np.minimum(reply_lengths, longest_draft) + 1
    bin_starts = np.concatenate([[0], np.cumsum(bins_by_request)])
    counts = np.zeros(settings * len(reply_lengths) * COUNTS, np.int64)
    by_accepted, by_size, sizes = np.zeros((3, settings * bin_starts[-1]), np.int32)
    return Score(requests, counts, bin_starts, by_accepted, by_size, sizes)


def used_bins(score: Score, histogram: I32) -> UsedBins:
    """Find the bins that count anything in `score.by_accepted` or `score.by_size`."""
    indices = np.flatnonzero(histogram)
    settings, indices_in_section = np.divmod(indices, score.bin_starts[-1])
    requests = np.searchsorted(score.bin_starts, indices_in_section, "right") - 1
    offsets = indices_in_section - score.bin_starts[requests]
    return UsedBins(indices, settings, requests, offsets)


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
