"""Many lists of ids are kept back to back in flat arrays, so that NumPy edits them all at once."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64


class Sequences(NamedTuple):
    """Sequence `s` is `values[offsets[s] : offsets[s + 1]]`. The offsets start at 0."""

    offsets: I64
    values: np.ndarray

    @classmethod
    def of(cls, lists: pa.Array) -> "Sequences":
        """Convert an Arrow array of lists. A null list becomes an empty sequence."""
        lengths = lists.value_lengths()
        sizes = np.where(columns.present(lengths), columns.to_numpy(lengths), 0)
        return cls(columns.running_totals(sizes), columns.to_numpy(lists.flatten()))

    @property
    def sizes(self) -> I64:
        return np.diff(self.offsets)

    def cut_to(self, sizes: I64) -> "Sequences":
        """Keep the first `sizes[s]` values of each sequence, which must have at least as many."""
        dropped_sizes = self.sizes - sizes
        if not dropped_sizes.any():
            return self
        # Each sequence is a run of values that are kept, and then a run of values that are not.
        run_sizes = np.stack([sizes, dropped_sizes], axis=1).ravel()
        is_kept_run = np.tile([True, False], len(sizes))
        is_kept = np.repeat(is_kept_run, run_sizes)
        return Sequences(columns.running_totals(sizes), self.values[is_kept])

    def with_ends(self, first: int | None, last: object, is_chosen: np.ndarray) -> "Sequences":
        """Put `first` before each chosen sequence, and `last` after it. Either may be None.

        `last` may also be an array, with a value for each sequence.
        """
        positions = []
        added_values = []
        if first is not None:
            positions.append(self.offsets[:-1])
            added_values.append(np.broadcast_to(np.asarray(first), is_chosen.shape))
        if last is not None:
            positions.append(self.offsets[1:])
            added_values.append(np.broadcast_to(np.asarray(last), is_chosen.shape))
        if not positions:
            return self

        # Both are listed sequence by sequence. `np.insert` keeps the order of values that go to
        # one position, so the end of a sequence comes before the start of the next.
        chosen_positions = np.stack(positions, axis=1)[is_chosen].ravel()
        chosen_values = np.stack(added_values, axis=1)[is_chosen].ravel()
        values = np.insert(self.values, chosen_positions, chosen_values)
        sizes = self.sizes + np.where(is_chosen, len(added_values), 0)
        return Sequences(columns.running_totals(sizes), values)

    def to_arrow(self, is_present: np.ndarray | None = None) -> pa.Array:
        return columns.to_arrow_lists(self.offsets, columns.to_arrow(self.values), is_present)
