"""A span is a stretch of a prompt's ids that belongs to one part, such as the system text.

A request's spans are stored as one list, with three numbers for each: the depth at which it ends,
the code of its part, and the index of its message.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.prompts.renderer import NO_MESSAGE
from tokmill.serving import id_lists
from tokmill.serving.caches.analysis.figures import SpanPart

PARTS_BY_CODE = tuple(SpanPart)
PART_CODES: dict[str, int] = {part: code for code, part in enumerate(PARTS_BY_CODE)}

_NO_SPAN = (0, PART_CODES[SpanPart.PROMPT], NO_MESSAGE)
_NUMBERS_PER_SPAN = len(_NO_SPAN)
_DEPTH_BITS = 32


class ChosenSpans(NamedTuple):
    """These arrays describe one span of each request.

    Where a request has no such span, the end is 0, the part is `PROMPT`, and there is no message.
    """

    ends: I64
    parts: I64  # their codes
    messages: I64

    def take(self, indices: I64) -> "ChosenSpans":
        return ChosenSpans(self.ends[indices], self.parts[indices], self.messages[indices])


def spans_around(
    span_lists: Iterable[pa.Array], depths: I64, ignored: SpanPart
) -> tuple[ChosenSpans, ChosenSpans]:
    """Find each row's last span that ends at or before the row's depth, and the span after it.

    `span_lists` gives the column of spans, a batch at a time. Spans of the part `ignored` are
    passed over, as if they belonged to the next.
    """
    before = np.tile(_NO_SPAN, (len(depths), 1))
    after = before.copy()
    first_row = 0
    for lists in span_lists:
        rows = np.arange(first_row, first_row + len(lists))
        first_row += len(lists)
        values, offsets = id_lists.flattened(lists)
        spans = columns.to_numpy(values).reshape(-1, _NUMBERS_PER_SPAN)
        owners = np.repeat(rows, np.diff(offsets) // _NUMBERS_PER_SPAN)

        is_kept = ChosenSpans(*spans.T).parts != PART_CODES[ignored]
        spans = spans[is_kept]
        owners = owners[is_kept]

        # With the row in the high bits of a key, one search serves for all rows.
        span_keys = owners << _DEPTH_BITS | ChosenSpans(*spans.T).ends
        row_keys = rows << _DEPTH_BITS | depths[rows]
        next_spans = np.searchsorted(span_keys, row_keys, "right")

        padded_owners = np.append(owners, -1)  # An index just off either end finds no row.
        for found, indices in ((before, next_spans - 1), (after, next_spans)):
            is_of_row = padded_owners[indices] == rows
            found[rows[is_of_row]] = spans[indices[is_of_row]]
    return ChosenSpans(*before.T), ChosenSpans(*after.T)
