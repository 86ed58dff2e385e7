"""A row that fails a condition may still be a part of a total that meets it, or the reverse.

The total must not be charged for that row. So a bundle keeps it as an *omitted* row, which has a
number, duplicate keys and deferred sums as any other does. It is in no tally, and not in `rows/`.
"""

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.runner.store import parts
from tokmill.runner.store.bundles import Bundle
from tokmill.runner.store.store import Store
from tokmill.runner.totals.tally import numbers_of

_COLUMN = "is_omitted"


def table_of(is_omitted: np.ndarray) -> pa.Table:
    """Return the table of an OMITTED part."""
    return pa.Table.from_arrays([columns.to_arrow(is_omitted)], [_COLUMN])


def rows_of(bundle: Bundle, store: Store) -> np.ndarray:
    """Say for each output row of a bundle whether it is omitted."""
    if parts.OMITTED not in bundle.parts:
        return np.zeros(bundle.output_rows, bool)
    table = pa.concat_tables(store.tables_of(bundle, parts.OMITTED))
    return numbers_of(table, _COLUMN).astype(bool)
