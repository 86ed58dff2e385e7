"""This module finds the percentiles of the KL, from the number of rows that have each value."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.runner.totals import tally
from tokmill.runner.totals.summary import Percentiles
from tokmill.tasks.logprobs.scorer import KL_KEY

_SHARES = {"min": 0, "p50": 0.5, "p90": 0.9, "p99": 0.99, "p999": 0.999, "max": 1}


class KlPercentiles:
    """A percentile is interpolated between the two nearest rows.

    All are None unless every scored row was counted, which those of an older version were not.
    """

    def __init__(self, counts: pa.Table | None, group_labels: Sequence[str]) -> None:
        """`counts` is a tally of the rows, by their group and their KL."""
        self._values = np.zeros(0)
        self._row_counts = np.zeros(0, np.int64)
        self._spans: dict[str, slice] = {}  # of those two arrays, by the repr of each group's key
        if counts is not None and len(counts):
            table = tally.regrouped(counts, [*group_labels, KL_KEY])
            self._values = columns.to_numpy(tally.key_of(table, KL_KEY)).astype(float)
            self._row_counts = tally.numbers_of(table, "rows")
            self._spans = _spans_of_groups(table, group_labels)

    def of_whole(self, scored_rows: int) -> Percentiles:
        return _percentiles(self._values, self._row_counts, scored_rows)

    def of_group(self, key: Mapping[str, Any], scored_rows: int) -> Percentiles:
        span = self._spans.get(repr(key), slice(0))
        return _percentiles(self._values[span], self._row_counts[span], scored_rows)


def _spans_of_groups(table: pa.Table, group_labels: Sequence[str]) -> dict[str, slice]:
    """Find each group's rows in a tally that is sorted by group."""
    ones = columns.to_arrow(np.ones(len(table), np.int64))
    sizes = tally.regrouped(table.append_column("size", ones), group_labels)
    spans = {}
    start = 0
    for key, sums in tally.each_row(sizes):
        spans[repr(key)] = slice(start, start + sums["size"])
        start += sums["size"]
    return spans


def _percentiles(values: np.ndarray, row_counts: np.ndarray, scored_rows: int) -> Percentiles:
    order = np.argsort(values, kind="stable")
    sorted_values = values[order]
    rows_up_to = np.cumsum(row_counts[order])
    if not len(values) or rows_up_to[-1] != scored_rows:
        return Percentiles(**dict.fromkeys(_SHARES))

    found = {}
    for name, share in _SHARES.items():
        rank = share * (scored_rows - 1)
        nearest = np.searchsorted(rows_up_to, [math.floor(rank), math.ceil(rank)], "right")
        low, high = sorted_values[nearest].tolist()
        if low == high:  # Two infinite values have no difference to take.
            found[name] = low
        else:
            found[name] = low + (rank % 1) * (high - low)
    return Percentiles(**found)
