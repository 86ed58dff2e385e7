"""This module finds which ids of a chat template's prompt belong to each message, and to tools.

A message's span runs from its text through the next control token. The tools' span is what they
add to the prompt. Everything else, such as the header of a message, is framing.
"""

import bisect
import itertools
import operator

from tokmill.bpe.encoding import Encoding
from tokmill.calls.content.conversations import reasoning_of
from tokmill.calls.content.requests import Request, calls_of, is_text, parts_of
from tokmill.calls.json_values import Object
from tokmill.prompts.renderer import NO_MESSAGE, Span, part_of


def message_spans(request: Request, ids: list[int], encoding: Encoding) -> list[Span]:
    """Return a span for each message whose text is found in the prompt, in order.

    The search runs backwards from the last message. A template writes its own words before the
    messages, and a search from the start might take those for a message.
    """
    tokens = encoding.decode_tokens_bytes(ids)
    prompt = b"".join(tokens)
    byte_offsets = [0, *itertools.accumulate(map(len, tokens))]
    controls = [position for position, id_ in enumerate(ids) if encoding.is_special_token(id_)]

    spans = []
    next_start = len(ids)  # The following message's span starts here.
    for index in reversed(range(len(request.messages))):
        found = _find_message(request.messages[index], prompt, byte_offsets[next_start])
        if found is None:
            continue
        start_byte, end_byte = found
        start = bisect.bisect_right(byte_offsets, start_byte) - 1
        end_of_text = bisect.bisect_left(byte_offsets, end_byte)
        next_control = bisect.bisect_left(controls, end_of_text)
        end = next_start
        if next_control < len(controls):
            end = min(end, controls[next_control] + 1)
        spans.append(Span(part_of(request, index), index, start, end))
        next_start = start
    spans.reverse()
    return spans


def _find_message(message: Object, prompt: bytes, limit: int) -> tuple[int, int] | None:
    """Return the byte range of the last place before `limit` that has a message's texts."""
    start = limit
    end = None
    for text in reversed(_verbatim_texts(message)):
        position = prompt.rfind(text, 0, start)
        if position >= 0:
            start = position
            if end is None:
                end = position + len(text)
    return None if end is None else (start, end)


def _verbatim_texts(message: Object) -> list[bytes]:
    """Return the texts of a message that a template would write unchanged, in their usual order."""
    texts = [reasoning_of(message)]
    texts += [part["text"] for part in parts_of(message) if is_text(part)]
    texts += [call.name for call in calls_of(message)]
    stripped = (text.strip() for text in texts if isinstance(text, str))
    return [text.encode(errors="replace") for text in stripped if text]


def with_tools_span(spans: list[Span], ids: list[int], ids_without_tools: list[int]) -> list[Span]:
    """Add a span for the tools: the longest run between messages that only they bring about."""
    first_changed = common_prefix_length(ids, ids_without_tools)
    common_suffix_length = common_prefix_length(
        ids[first_changed:][::-1], ids_without_tools[first_changed:][::-1]
    )
    end_of_changes = len(ids) - common_suffix_length
    # Tools may be written into the system message's turn, whose span then ends where they start.
    spans = [
        span._replace(end=first_changed) if span.start < first_changed < span.end else span
        for span in spans
    ]

    gap_starts = [0, *(span.end for span in spans)]
    gap_ends = [*(span.start for span in spans), len(ids)]
    changed_gaps = [
        Span("tools", NO_MESSAGE, max(start, first_changed), min(end, end_of_changes))
        for start, end in zip(gap_starts, gap_ends, strict=True)
    ]
    longest = max(changed_gaps, key=lambda gap: gap.end - gap.start)
    if longest.start < longest.end:
        spans.append(longest)
    return sorted(spans, key=lambda span: span.start)


def with_framing_spans(spans: list[Span], id_count: int) -> list[Span]:
    """Fill the gaps around some spans with spans of framing, and leave out any empty span."""
    filled = []
    covered = 0
    for span in spans:
        filled.append(Span("framing", NO_MESSAGE, covered, span.start))
        filled.append(span)
        covered = span.end
    filled.append(Span("framing", NO_MESSAGE, covered, id_count))
    return [span for span in filled if span.start < span.end]


def common_prefix_length(first: list[int], second: list[int]) -> int:
    # This is built from iterators so that the loop runs in C.
    is_equal = map(operator.eq, first, second)
    return len(list(itertools.takewhile(bool, is_equal)))
