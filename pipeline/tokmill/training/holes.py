"""A *hole* is a stretch of a reply that gets no labels, since a part or a call there is masked."""

import bisect
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from tokmill.prompts.marks import CALLS, Passage, Place, Stretch, pieces_of
from tokmill.prompts.tracing import Trace
from tokmill.training.masking import UnmaskedConversation, text_at

_CLOSING_TAG = re.compile(r"</[\w:]+>|<\w+\|>|<[^<>\s]*end[^<>\s]*>")


class _Written(NamedTuple):
    start: int
    end: int
    passage: Passage


class _Between(NamedTuple):
    """This is a tag or some white space of a message's text, which lies between passages."""

    text: str
    is_masked: bool


def holes_in(
    text: str,
    replies: Sequence[Stretch],
    trace: Trace,
    masks: UnmaskedConversation,
    markup: re.Pattern[str],
) -> list[Stretch]:
    """Return the holes in the replies. Raise ValueError if they cannot be found for certain.

    The trace must have been made with the masks' ranges, and `markup` is that of its tracer.
    """
    if trace.stretches is None:
        raise ValueError(
            "the chat template rewrites this conversation's texts, so its masked parts cannot be "
            "found for certain. Mask whole messages"
        )
    written = sorted(
        (
            _Written(start, end, passage)
            for passage, stretches in zip(trace.passages, trace.stretches, strict=True)
            for start, end in stretches
        ),
        key=lambda found: found.start,
    )
    starts = [found.start for found in written]
    holes: list[Stretch] = []
    by_place: dict[Place, list[_Written]] = {}
    for reply in replies:
        within = written[slice(*(bisect.bisect_left(starts, edge) for edge in reply))]
        holes += _holes_of_calls(text, within, reply, masks.masked_calls)
        for found in within:
            by_place.setdefault(found.passage.place, []).append(found)
    for place, ranges in masks.ranges.items():
        if place in by_place:
            source = text_at(place, masks.conversation.messages[place.message])
            holes += _holes_of_text(text, source, sorted(ranges), by_place[place], markup)
    return holes


def _holes_of_calls(
    text: str, within: Sequence[_Written], reply: Stretch, masked_calls: Collection[Place]
) -> Iterator[Stretch]:
    """A call's own framing cannot be marked. So its hole reaches to the passages beside it.

    Between two calls, it reaches only to the tag that closes the first, if there is one.
    """
    hole_start = None
    previous_end, reply_end = reply
    is_after_call = False
    for start, end, passage in within:
        is_masked = passage.place in masked_calls
        is_call = passage.place.key == CALLS
        closing_tags = _CLOSING_TAG.finditer(text, previous_end, start)
        edges = [tag.end() for tag in closing_tags if is_call and is_after_call]
        if is_masked and hole_start is None:
            hole_start = max(edges, default=previous_end)
        elif not is_masked and hole_start is not None:
            yield hole_start, max(edges, default=start)
            hole_start = None
        previous_end = end
        is_after_call = is_call
    if hole_start is not None:
        yield hole_start, reply_end


def _holes_of_text(
    text: str,
    source: str,
    ranges: list[Stretch],
    written: Sequence[_Written],
    markup: re.Pattern[str],
) -> Iterator[Stretch]:
    """Find the masked passages of one text, and the masked tags and white space around them."""
    range_starts = [start for start, _ in ranges]

    def is_masked(position: int) -> bool:
        count = bisect.bisect_right(range_starts, position)
        return any(position < end for _, end in ranges[max(0, count - 2) : count])

    # Each passage has what lies before it, and the last entry has what follows them all.
    gaps: list[list[_Between]] = [[]]
    numbers_by_start = {}
    for start, end, is_tag in pieces_of(source, markup, ranges):
        piece = source[start:end]
        if is_tag or piece.isspace():
            gaps[-1].append(_Between(piece, is_masked(start)))
            continue
        indent = len(piece) - len(piece.lstrip())
        gaps[-1].append(_Between(piece[:indent], is_masked(start)))
        numbers_by_start[start + indent] = len(gaps) - 1
        gaps.append([_Between(piece[len(piece.rstrip()) :], is_masked(start))])

    backwards = text[::-1]
    for start, end, passage in written:
        if passage.start not in numbers_by_start:
            continue
        if is_masked(passage.start):
            yield start, end
        number = numbers_by_start[passage.start]
        yield from _holes_from(end, gaps[number + 1], text)
        before = (item._replace(text=item.text[::-1]) for item in reversed(gaps[number]))
        for first, last in _holes_from(len(text) - start, before, backwards):
            yield len(text) - last, len(text) - first


def _holes_from(position: int, gap: Iterable[_Between], text: str) -> Iterator[Stretch]:
    """Follow a gap through the text as far as it is there. A template may change white space."""
    for expected, is_masked in gap:
        start = position
        if not text.startswith(expected, position):
            while text[position : position + 1].isspace():
                position += 1
            expected = expected.strip()
            if not text.startswith(expected, position):
                return
        position += len(expected)
        if is_masked and start < position:
            yield start, position
