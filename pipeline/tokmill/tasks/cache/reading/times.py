"""This module gives requests the times of `--time-column`, in place of those that their log has."""

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.inputs.batch import Batch
from tokmill.inputs.timestamps import Clock
from tokmill.runner.metrics import OWN_TIME
from tokmill.serving.caches.analysis.request_table import numbers_of
from tokmill.tasks.cache.reading import traces


def times_from_column(
    batch: Batch, name: str, clock: Clock, requests: pa.RecordBatch, rows: I64
) -> pa.Array:
    """Return each request's time, and reject the row of one that has a prompt but no time.

    `rows` has the input row of each request.
    """
    # `_time` means the requests' own times, unless the input has a column of that name.
    is_row_read = np.full(len(batch), name != OWN_TIME or batch.has(name))
    if name == traces.TIME:
        # A trace counts from its own start, and its times have been read as such.
        is_from_trace = columns.present(requests["trace_block"])
        is_row_read[rows[is_from_trace]] = False
    read = clock.times(batch.where(is_row_read), name)

    is_replaced = is_row_read[rows]
    indices_among_read = np.cumsum(is_row_read) - 1
    replacements = indices_among_read[rows[is_replaced]]
    times = numbers_of(requests["time"])
    times[is_replaced] = read.values[replacements]
    is_known = columns.present(requests["time"])
    is_known[is_replaced] = read.is_known[replacements]

    for row in rows[~is_known & columns.present(requests["prompt"])].tolist():
        batch.reject(row, f"{name} is missing, so the request has no place in the order")
    return columns.to_arrow(times, is_known)
