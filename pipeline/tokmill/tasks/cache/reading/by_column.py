"""The readers of prompt columns and of traces both work a column at a time, and share these."""

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.inputs.batch import Batch
from tokmill.runner.grouping import sortable_column


def model_names(batch: Batch) -> pa.Array:
    return sortable_column(batch, "model").cast(pa.string())


def is_accepted(batch: Batch) -> np.ndarray:
    """Say for each row whether it has not been rejected so far."""
    accepted = np.ones(len(batch), bool)
    accepted[list(batch.rejections)] = False
    return accepted


def at_rows(column: pa.Array, rows: I64) -> pa.Array:
    """Return the values at these rising rows, with no copy if they are all the rows."""
    return column if len(rows) == len(column) else column.take(columns.to_arrow(rows))
