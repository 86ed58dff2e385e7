"""The search for settings runs on a sample, which is the start of each of a few files."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from tokmill.inputs.batch import Batch
from tokmill.serving.drafters.shared.requests import Traffic
from tokmill.serving.search import Sample
from tokmill.tasks.drafts.sources import RequestSource
from tokmill.traffic.duplicates import SeenCalls

_MOST_FILES = 8
# The sampled files have equal shares of these two limits.
_MOST_REPLY_TOKENS = 50_000
_MOST_TOKENS = 2_000_000  # of prompts and replies together


def sample_of(files: Sequence[Iterator[Batch]], source: RequestSource) -> Sample:
    """Read the start of some evenly spaced files, each of which is given as its batches."""
    stride = max(1, math.ceil(len(files) / _MOST_FILES))
    sampled_files = files[::stride]
    return [list(_start_of(batches, source, len(sampled_files))) for batches in sampled_files]


def _start_of(
    batches: Iterator[Batch], source: RequestSource, file_count: int
) -> Iterator[Traffic]:
    """Yield a file's requests, up to and including the one that uses up its share of a limit."""
    reply_tokens_left = _MOST_REPLY_TOKENS // file_count
    tokens_left = _MOST_TOKENS // file_count
    for traffic in _traffic_of(batches, source):
        # These have a value for each request, and one more for the end of the last.
        reply_tokens_before = traffic.replies.offsets - traffic.replies.offsets[0]
        tokens_before = traffic.offsets - traffic.offsets[0]
        is_within = (reply_tokens_before < reply_tokens_left) & (tokens_before < tokens_left)
        taken = int(np.count_nonzero(is_within[:-1]))
        yield traffic.between(0, taken)

        reply_tokens_left -= reply_tokens_before[taken]
        tokens_left -= tokens_before[taken]
        if reply_tokens_left <= 0 or tokens_left <= 0:
            return


def _traffic_of(batches: Iterator[Batch], source: RequestSource) -> Iterator[Traffic]:
    seen = SeenCalls()
    for batch in batches:
        for chunk in source.read(batch, seen).chunks:
            yield chunk.traffic
