"""A part of `rows/` may hold a file's null rows after its others.

Where they are mixed, each column stores the same irregular pattern of nulls. In the transcript of
an agent, that is nearly half of the part. Rows move only within their file and their row group.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.runner.row_status import RowStatus
from tokmill.runner.store import entries, omitted, parts
from tokmill.runner.store.bundles import Bundle
from tokmill.runner.store.store import Store
from tokmill.runner.totals.tally import Entries, numbers_of

_NULL_ROWS_WORTH_MOVING = 1000


def order_to_store(table: pa.Table, members: I64) -> I64:
    """Return the indices of a row group's rows, in the order in which they are to be stored."""
    import pyarrow.compute as pc

    null_label = columns.repeated(RowStatus.NULL.label, 1)[0]
    is_null = columns.to_numpy(pc.equal(table["_status"], null_label).combine_chunks())
    if is_null.sum() < max(_NULL_ROWS_WORTH_MOVING, len(table) / 2):
        return np.arange(len(table))
    return np.lexsort((is_null, members))


def in_input_order(
    bundle: Bundle, store: Store, names: Sequence[str] | None = None
) -> Iterator[Entries]:
    """Read a bundle's part of `rows/`, or these columns of it, with each row where it belongs."""
    omitted_rows = np.flatnonzero(omitted.rows_of(bundle, store))
    stored_before_omitted = omitted_rows - np.arange(len(omitted_rows))
    first_index = 0
    names_to_read = names and list(dict.fromkeys([*names, "_row"]))
    for table in store.tables_of(bundle, parts.ROWS, names_to_read):
        indices = first_index + np.arange(len(table))
        first_index += len(table)
        rows = indices + np.searchsorted(stored_before_omitted, indices, side="right")
        members = bundle.members_of(rows)
        file_rows = numbers_of(table, "_row")
        if ((file_rows[1:] < file_rows[:-1]) & (members[1:] == members[:-1])).any():
            table = table.take(columns.to_arrow(np.lexsort((file_rows, members))))
        yield Entries(rows, table.select(names) if names else table)


def by_member(bundle: Bundle, store: Store) -> list[pa.Table]:
    """Return the rows that each member has in `rows/`."""
    rows, table = entries.joined(in_input_order(bundle, store))
    bounds = np.searchsorted(rows, bundle.starts()).tolist()
    return [table[start:end] for start, end in itertools.pairwise(bounds)]
