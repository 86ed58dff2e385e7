"""This module finds the tokens that a provider would read from its cache, and write to it."""

from typing import NamedTuple

import numpy as np

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.serving import id_lists
from tokmill.serving.caches import hosted
from tokmill.serving.caches.analysis.request_table import NUMBERS_PER_BREAKPOINT
from tokmill.serving.caches.analysis.stream import Stream
from tokmill.serving.caches.hosted import Breakpoints, CacheTokens
from tokmill.serving.caches.outline import outline_of
from tokmill.serving.caches.providers import HOUR, OPENAI_PREFIX_STEP

_LONGEST_SHORT_LIFE = HOUR - 1  # An entry that lives for longer is a long write, and costs more.


class StreamBreakpoints(NamedTuple):
    """These arrays go by breakpoint, in the order of the requests and then of the depths.

    After `requests`, they are the fields of `providers.Breakpoint`.
    """

    requests: I64
    depths: I64
    positions: I64
    reaches: I64
    lives: I64


def as_sent(stream: Stream, times: I64, *, has_long_writes: bool) -> CacheTokens:
    """Replay the requests at these times, on the terms that they were sent with.

    A request either has breakpoints, or has a life for all of its prefixes.
    """
    tokens = at_breakpoints(stream, times, _sent_breakpoints(stream))

    lives = stream.numbers("life")
    live_tokens = np.minimum(hosted.live_prefixes(stream.paths, times, lives), stream.reusable)
    hits_any_prefix = (lives > 0) & (live_tokens >= stream.numbers("shortest"))
    in_whole_steps = live_tokens // OPENAI_PREFIX_STEP * OPENAI_PREFIX_STEP
    tokens = tokens._replace(read=np.where(hits_any_prefix, in_whole_steps, tokens.read))

    if not has_long_writes:
        tokens = tokens._replace(written_long=np.zeros_like(tokens.written_long))
    return tokens


def has_breakpoints(stream: Stream) -> np.ndarray:
    """Say for each request whether it was sent with a breakpoint."""
    _, offsets = id_lists.flattened(stream.column("breakpoints"))
    return np.diff(offsets) > 0


def at_breakpoints(stream: Stream, times: I64, points: StreamBreakpoints) -> CacheTokens:
    """Replay the requests at these times, through a cache that has only these breakpoints."""
    outline, nodes = outline_of(stream.tree, points.requests, points.depths)
    offsets = np.searchsorted(points.requests, np.arange(len(stream) + 1))
    tokens = hosted.at_breakpoints(
        outline.parents,
        stream.tokens_of(outline),
        Breakpoints(offsets, nodes, points.positions, points.reaches, points.lives),
        times,
        stream.numbers("shortest"),
        _LONGEST_SHORT_LIFE,
    )
    # A prefix is scaled as in an earlier prompt, so it can seem longer than a prompt that has it.
    read = np.minimum(tokens.read, stream.reusable)
    written = np.minimum(tokens.written, stream.tokens - read)
    return CacheTokens(read, written, np.minimum(tokens.written_long, written))


def _sent_breakpoints(stream: Stream) -> StreamBreakpoints:
    values, offsets = id_lists.flattened(stream.column("breakpoints"))
    counts = np.diff(offsets) // NUMBERS_PER_BREAKPOINT
    requests = np.repeat(np.arange(len(stream)), counts)
    by_breakpoint = columns.to_numpy(values).reshape(-1, NUMBERS_PER_BREAKPOINT)
    by_field = by_breakpoint.T.copy()  # The kernel needs each field in one piece.
    return StreamBreakpoints(requests, *by_field)
