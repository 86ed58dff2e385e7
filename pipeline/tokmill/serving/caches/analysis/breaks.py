"""A break is where a prompt parts from every earlier request, and then goes on to repeat one.

This module finds each request's break, with what it loses and what causes it.
"""

from typing import NamedTuple

import numpy as np

from tokmill.base.array_types import I64
from tokmill.serving.caches.analysis.figures import BreakCause, SpanPart
from tokmill.serving.caches.analysis.spans import PART_CODES, PARTS_BY_CODE
from tokmill.serving.caches.analysis.stream import Stream
from tokmill.serving.caches.lost_tokens import LEAST_LOST, tokens_lost_to_breaks
from tokmill.serving.caches.outline import shares_of

CAUSES_BY_CODE = tuple(BreakCause)
_CAUSE_CODES = {cause: code for code, cause in enumerate(CAUSES_BY_CODE)}
_USUAL_CAUSES = {
    SpanPart.PROMPT: BreakCause.PROMPT_TEXT,
    SpanPart.SYSTEM: BreakCause.SYSTEM_TEXT,
    SpanPart.TOOLS: BreakCause.TOOL_DEFINITIONS,
    SpanPart.SETTINGS: BreakCause.SETTINGS,
    SpanPart.HISTORY: BreakCause.EDITED_TURN,
    SpanPart.TOOL_RESULTS: BreakCause.TOOL_RESULT,
    SpanPart.IMAGES: BreakCause.IMAGE,
    SpanPart.LAST_MESSAGE: BreakCause.LAST_MESSAGE,
    SpanPart.FRAMING: BreakCause.FRAMING,
}


class Breaks(NamedTuple):
    """These arrays describe the fork of each request, which is a break if it loses tokens."""

    lost: I64  # the tokens that its break loses
    lost_after: I64  # those of `lost` that come after the break
    causes: I64  # their codes
    parts: I64  # the code of the part that the break is in
    messages: I64  # the index of the message that the break is in
    offsets_in_span: I64  # the ids from the start of its span to the break
    gaps: I64  # the ids from the break to where the repeated text starts
    earlier: I64  # the request that it parts from
    is_inside_span: np.ndarray  # whether it does part from that request, and within a span


def find_breaks(stream: Stream, *, caches_replies: bool) -> Breaks:
    """Find the breaks, and count the tokens that are lost after each."""
    forks = stream.tree.branches.forks
    shares = shares_of(stream.paths.parents, stream.paths.ends)
    has_share = shares.has_any()
    nearest = shares.of_deepest(shares.earlier, default=0)  # the request that it shares most with

    # A request that goes on from the end of what an earlier one left in the cache has not parted.
    cached_depths = stream.tree.lengths if caches_replies else stream.depths
    is_continuation = has_share & (forks >= cached_depths[nearest])
    has_parted = ~is_continuation & (stream.trace_blocks == 0)  # A trace has no text to repeat.

    losses = tokens_lost_to_breaks(stream.tree, stream.depths, has_parted)
    scaled_losses = losses.lost * stream.tokens // np.maximum(stream.depths, 1)
    lost = np.minimum(scaled_losses, stream.tokens - stream.reusable)
    earlier = np.where(has_share, nearest, losses.sources)

    # Framing counts as part of the span after it, so only that which ends a prompt stands alone.
    last_whole_span, broken_span = stream.spans_around(forks, ignored=SpanPart.FRAMING)
    is_in_last_framing = (broken_span.ends == 0) & (last_whole_span.ends > 0)
    parts = np.where(is_in_last_framing, PART_CODES[SpanPart.FRAMING], broken_span.parts)
    is_past_earlier_prompt = has_share & (forks >= stream.depths[nearest])
    return Breaks(
        lost=lost,
        lost_after=lost,
        causes=_causes(stream, parts, earlier, is_past_earlier_prompt),
        parts=parts,
        messages=broken_span.messages,
        offsets_in_span=forks - last_whole_span.ends,
        gaps=losses.gaps,
        earlier=earlier,
        is_inside_span=has_parted & (broken_span.ends > 0),
    )


def with_spoiled_blocks(
    breaks: Breaks, stream: Stream, cached_tokens: I64, needs_breakpoints: np.ndarray
) -> Breaks:
    """Add the tokens that are lost before each break.

    A breakpoint can stand only at the end of a block. So where a request needs breakpoints, the
    shared start of the block with the break cannot be served either.
    """
    is_spoiled = needs_breakpoints & breaks.is_inside_span & (breaks.offsets_in_span >= LEAST_LOST)
    block_starts = stream.tree.branches.forks - breaks.offsets_in_span
    tokens_before_block = stream.tokens_at(np.arange(len(stream)), block_starts)
    unharmed_tokens = np.maximum(tokens_before_block, cached_tokens)
    lost_before = np.where(is_spoiled, np.maximum(stream.reusable - unharmed_tokens, 0), 0)
    return breaks._replace(lost=breaks.lost_after + lost_before)


def _causes(stream: Stream, parts: I64, earlier: I64, is_past_earlier_prompt: np.ndarray) -> I64:
    tool_sets = stream.numbers("tool_set")
    has_same_tools = tool_sets == tool_sets[earlier]
    is_tool_order = (parts == PART_CODES[SpanPart.TOOLS]) & has_same_tools
    is_edited_reply = (parts == PART_CODES[SpanPart.HISTORY]) & is_past_earlier_prompt
    usual_codes = np.array([_CAUSE_CODES[_USUAL_CAUSES[part]] for part in PARTS_BY_CODE])
    return np.select(
        [is_tool_order, is_edited_reply],
        [_CAUSE_CODES[BreakCause.TOOL_ORDER], _CAUSE_CODES[BreakCause.EDITED_REPLY]],
        default=usual_codes[parts],
    )
