"""This module makes text columns from what is known of calls and of their routes."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokmill.base import columns
from tokmill.traffic.calls import Calls
from tokmill.traffic.output_rows import OutputRows


def optional_texts(texts: Sequence[str | None]) -> pa.Array:
    """Return a column of these texts, with null for None."""
    is_present = np.array([text is not None for text in texts], bool)
    strings = columns.to_arrow_strings([text or "" for text in texts])
    return columns.null_unless(strings, is_present)


def call_texts(calls: Calls, output: OutputRows, by_index: Mapping[int, str]) -> pa.Array:
    """Give each output row the text of its call, or null if `by_index` has none for it."""
    positions = np.full(len(calls), -1)
    positions[list(by_index)] = np.arange(len(by_index))
    positions = positions[output.calls]
    texts = columns.to_arrow_strings(list(by_index.values()))
    return texts.take(columns.to_arrow(positions, positions >= 0))


def route_texts(calls: Calls, output: OutputRows, by_route: Sequence[str | None]) -> pa.Array:
    """Give each output row the text of its call's route."""
    if not any(text is not None for text in by_route):
        return pa.nulls(len(output), pa.string())
    # A model's name may come from the command line or a path, and so need not be valid UTF-8.
    valid_texts = [text and text.encode(errors="replace").decode() for text in by_route]
    route_codes = calls.route_codes[output.calls]
    return optional_texts(valid_texts).take(columns.to_arrow(route_codes))


def with_spaces(*parts: pa.Array) -> pa.Array:
    """Join each row's values as text, with spaces between. A row with a null is null."""
    space = columns.to_arrow_strings([" "])[0]
    return pc.binary_join_element_wise(*(part.cast(pa.string()) for part in parts), space)
