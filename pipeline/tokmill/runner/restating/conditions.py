"""This module applies `--where`, `--since` and `--until` to stored rows."""

import collections
import logging

import numpy as np

from tokmill.base import columns
from tokmill.base.errors import DataError, UsageError
from tokmill.inputs.choosing.comparing import RowFilter
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.restating.stored_rows import InputRows, Stretch
from tokmill.runner.row_status import RowStatus
from tokmill.runner.selection import Selection

_log = logging.getLogger(__name__)


class StoredConditions:
    """These count the rows that could not be judged, since the folder lacks their values."""

    def __init__(self, bound: BoundJob) -> None:
        self._bound = bound
        self._selection = Selection(bound.job, bound.metrics)
        self._unjudged_rows: collections.Counter[str] = collections.Counter()  # by column

    def __bool__(self) -> bool:
        return bool(self._selection.of_metrics or self._selection.choice.comparisons)

    def met_by(self, stretch: Stretch, input_rows: InputRows) -> np.ndarray:
        """Say for each output row whether it is chosen. A bad row is, as it cannot be judged."""
        metrics = stretch.for_job(self._bound).metrics
        is_chosen = self._selection.pass_as_measured(metrics, len(stretch.rows))
        is_ok = stretch.have(RowStatus.OK)
        if stretch.details is None:
            for comparison in self._selection.of_metrics:
                lacks_value = is_ok & ~columns.present(metrics[comparison.column])
                self._unjudged_rows[comparison.column] += int(lacks_value.sum())
        for comparison in self._selection.choice.comparisons:
            is_chosen &= self._passes(comparison, input_rows)[input_rows.sources]
        return np.asarray(is_chosen | stretch.have(RowStatus.REJECTED))

    def _passes(self, comparison: RowFilter, input_rows: InputRows) -> np.ndarray:
        batch = input_rows.batch(comparison.column, is_time=True)
        bad_before = set(batch.rejections)
        passes = comparison.passes(batch)
        for index, reason in batch.rejections.items():
            if index not in bad_before:
                raise DataError(f"{input_rows.named(index)}: {reason}. Give another condition.")
        lacks_value = input_rows.have(RowStatus.OK) & ~batch.present(comparison.column)
        if not input_rows.has_stored(comparison.column):
            self._unjudged_rows[comparison.column] += int(lacks_value.sum())
        return passes

    def check_unjudged_rows(self) -> None:
        """Warn of the rows that may meet a condition. With a budget, refuse the run."""
        options = self._bound.options
        for column, rows in (+self._unjudged_rows).items():
            stored_without = f"stored without their {column}, which a condition takes for null"
            if options.budget or options.budget_for:
                raise UsageError(
                    f"{rows:,} rows were {stored_without}, so the run cannot show that a budget is "
                    "kept. Leave the condition or the budget out."
                )
            _log.warning("Rows that were %s: %s", stored_without, f"{rows:,}")
