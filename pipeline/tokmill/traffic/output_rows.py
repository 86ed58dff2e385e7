"""This module ties a job's output rows to the calls and the input rows that they come from."""

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.inputs.batch import Batch


class OutputRows:
    """A job makes some output rows of each call: one, or one for each turn or for each token.

    The runner needs an output row for every input row. So an input row whose calls give none gets
    one *filler*, which stands for its first call. A rejected row has only that.
    """

    def __init__(self, batch: Batch, rows: I64, sizes: I64) -> None:
        """Make this once all bad rows have been rejected.

        `rows` has the input row of each call, as `Calls.rows` does. `sizes` has the number of
        output rows that the job has made of each.
        """
        self.sizes = sizes  # by call
        is_rejected = np.zeros(len(batch), bool)
        is_rejected[list(batch.rejections)] = True
        self._is_kept = ~is_rejected[rows]  # by call
        kept_sizes = np.where(self._is_kept, sizes, 0)

        self.is_empty = np.ones(len(batch), bool)  # by input row
        self.is_empty[rows[kept_sizes > 0]] = False
        with_fillers = kept_sizes.copy()
        with_fillers[np.flatnonzero(self.is_empty)] = 1  # A row's first call has the row's index.

        self._in_input_order = np.argsort(rows, kind="stable")
        ordered_sizes = with_fillers[self._in_input_order]
        # These three go by output row.
        self.calls: I64 = np.repeat(self._in_input_order, ordered_sizes)  # the index of its call
        self.sources: I64 = rows[self.calls]  # its input row
        self.is_filler: np.ndarray = self.is_empty[self.sources]

    def __len__(self) -> int:
        return len(self.calls)

    def numbers_in_row(self) -> I64:
        """Number the output rows of each input row from 0."""
        if len(self) == len(self.is_empty):  # Each input row has only one.
            return np.zeros(len(self), np.int64)
        first_of_same_input = np.searchsorted(self.sources, self.sources)
        return np.arange(len(self)) - first_of_same_input

    def positions(self) -> I64:
        """Return the output row of each row that the job made, or -1 if its input is rejected.

        The job's rows are taken to be in the order of the input.
        """
        order = self._in_input_order
        is_kept = np.repeat(self._is_kept[order], self.sizes[order])
        positions = np.full(len(is_kept), -1)
        positions[is_kept] = np.flatnonzero(~self.is_filler)
        return positions

    def of_calls(self, column: pa.Array) -> pa.Array:
        """Give each output row the value of its call."""
        return column.take(columns.to_arrow(self.calls))
