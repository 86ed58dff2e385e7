"""This module finds a ranked metric's percentiles and histogram from the count of each value."""

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.runner.totals import tally
from tokmill.runner.totals.summary import Distribution, HistogramBin, Percentiles


def distribution_of(metric: str, value_counts: pa.Table) -> Distribution:
    """Return the distribution of a tally that counts the rows with each value of the metric."""
    table = tally.merged_by(value_counts, [metric])
    values = columns.to_numpy(tally.key_of(table, metric))
    order = np.argsort(values)
    values = values[order]
    rows = tally.numbers_of(table, "rows")[order]
    return Distribution(metric, _percentiles(values, rows), _histogram(values, rows))


def _percentiles(values: np.ndarray, rows: np.ndarray) -> Percentiles:
    if not len(values):
        return Percentiles(min=None, p50=None, p90=None, p99=None, max=None)
    rows_up_to = np.cumsum(rows)

    def at(percent: int) -> int:
        """Return the least value that has at least this share of the rows at or below it."""
        nearest_rank = (percent * int(rows_up_to[-1]) + 99) // 100
        return int(values[np.searchsorted(rows_up_to, nearest_rank)])

    return Percentiles(min=at(0), p50=at(50), p90=at(90), p99=at(99), max=at(100))


def _histogram(values: np.ndarray, rows: np.ndarray) -> list[HistogramBin]:
    """Return bins that end at powers of two, as context sizes do, from the first that has a row."""
    bins: list[HistogramBin] = []
    low = 0
    high = 0
    while len(values) and low <= values[-1]:
        is_inside = (values >= low) & (values <= high)
        if bins or is_inside.any():
            bin_rows = int(rows[is_inside].sum())
            bin_sum = int(values[is_inside] @ rows[is_inside])
            bins.append(HistogramBin(low=low, high=high, rows=bin_rows, sum=bin_sum))
        low = high + 1
        high = max(1, 2 * high)
    return bins
