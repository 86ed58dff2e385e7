"""Lists of ids, back to back in flat arrays."""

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
        """A null list is empty."""
        sizes = lists.value_lengths()
        offsets = columns.running_totals(columns.to_numpy(sizes) * columns.present(sizes))
        return cls(offsets, columns.to_numpy(lists.flatten()))

    @property
    def sizes(self) -> I64:
        return np.diff(self.offsets)

    def cut_to(self, sizes: I64) -> "Sequences":
        """The start of each. None of the sizes is more than its sequence has."""
        if not (lost := self.sizes - sizes).any():
            return self
        is_kept = np.repeat(np.tile([True, False], len(sizes)), np.stack([sizes, lost], 1).ravel())
        return Sequences(columns.running_totals(sizes), self.values[is_kept])

    def between(self, first: int | None, last: object, is_chosen: np.ndarray) -> "Sequences":
        """The chosen ones with a value before and after them, where that is not None.

        `last` may also be an array, with a value for each sequence.
        """
        sides = ((self.offsets[:-1], first), (self.offsets[1:], last))
        if not (added := [side for side in sides if side[1] is not None]):
            return self
        # Values that go to one place keep their order, so an end precedes the next start.
        places = np.stack([at for at, _ in added], 1)[is_chosen].ravel()
        each = [np.broadcast_to(np.asarray(value), is_chosen.shape) for _, value in added]
        values = np.insert(self.values, places, np.stack(each, 1)[is_chosen].ravel())
        return Sequences(columns.running_totals(self.sizes + len(added) * is_chosen), values)

    def to_arrow(self, is_present: np.ndarray | None = None) -> pa.Array:
        return columns.to_arrow_lists(self.offsets, columns.to_arrow(self.values), is_present)
