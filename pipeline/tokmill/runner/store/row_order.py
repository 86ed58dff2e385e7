"""A part of `rows/` may hold a file's null rows after its others.

Where they are mixed, each column stores the same irregular pattern of nulls. In the transcript of
an agent, that is nearly half of the part. Rows move only within their file and their row group.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.runner.row_status import RowStatus
from tokmill.runner.store import parts
from tokmill.runner.store.bundles import Bundle
from tokmill.runner.totals.tally import numbers_of

_NULL_ROWS_WORTH_MOVING = 1000


def order_to_store(table: pa.Table, bundle: Bundle, first_row: int) -> np.ndarray:
    """Return the indices of a row group's rows, in the order in which they are to be stored."""
    import pyarrow.compute as pc

    indices = np.arange(len(table))
    null_label = columns.repeated(RowStatus.NULL.label, 1)[0]
    is_null = columns.to_numpy(pc.equal(table["_status"], null_label).combine_chunks())
    if is_null.sum() < max(_NULL_ROWS_WORTH_MOVING, len(table) / 2):
        return indices
    return np.lexsort((is_null, bundle.members_of(first_row + indices)))


def in_input_order(
    path: Path, bundle: Bundle, names: Sequence[str] | None = None
) -> Iterator[pa.Table]:
    """Read a bundle's part of `rows/`, or these columns of it, with each row where it belongs."""
    first_row = 0
    for table in parts.tables_of(path, names and [*names, "_row"]):
        members = bundle.members_of(first_row + np.arange(len(table)))
        file_rows = numbers_of(table, "_row")
        if ((file_rows[1:] < file_rows[:-1]) & (members[1:] == members[:-1])).any():
            table = table.take(columns.to_arrow(np.lexsort((file_rows, members))))
        first_row += len(table)
        yield table.select(names) if names else table
