"""A selection chooses the rows that a run counts.

It stands for `--where`, `--since`, `--until`, `--sample` and `--unique-by`.
"""

import hashlib
import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.errors import UsageError, quoted
from tokmill.inputs import column_types
from tokmill.inputs.batch import Batch
from tokmill.inputs.cells.arrow import ArrowCells
from tokmill.inputs.choosing.choice import RowChoice
from tokmill.inputs.choosing.comparing import RowFilter
from tokmill.inputs.choosing.condition import Condition
from tokmill.inputs.choosing.sampling import Draw
from tokmill.inputs.contents import text_hashes
from tokmill.inputs.timestamps import Clock
from tokmill.runner.grouping import sortable_column
from tokmill.runner.job import Job
from tokmill.runner.metrics import OWN_TIME, Metrics
from tokmill.runner.options import RunOptions

_LONGEST_KEY = 64  # a longer one is stored as its SHA-256, in a length that no other key has
_NAME_OF_AN_ID = re.compile(r"(?i:(.*[^a-z])?(id|uuid|guid))|.*[a-z]I[dD]")


class Selection:
    """Conditions on input columns apply before the job measures, and those on metrics after."""

    def __init__(self, job: Job, metrics: Metrics) -> None:
        options = job.options
        of_columns = []
        self.of_metrics = []
        for flag, condition in conditions_of(options, metrics):
            comparison = _comparison(flag, condition, job.clock)
            if comparison.column in metrics.groupable:
                self.of_metrics.append(comparison)
            else:
                of_columns.append(comparison)
        self.choice = RowChoice(of_columns, options.sample, options.seed)
        self._unique_by = sorted(options.unique_by)

    def drawn(self, batch: Batch, draw: Draw | None) -> Batch:
        """Return the rows that are in the sample, or all rows if there is none."""
        # Rows are drawn by their keys, so that all repeats of a row are drawn together.
        keys = self.keys(batch) if self.choice.share else None
        hashes = None if keys is None else np.where(_is_filled(keys), text_hashes(keys), 0)
        return self.choice.sampled(batch, draw, hashes)

    def pass_as_measured(self, metrics: Mapping[str, pa.Array], rows: int) -> np.ndarray:
        """Say for each output row whether it meets the conditions on metrics."""
        passes = np.ones(rows, bool)
        for comparison in self.of_metrics:
            name = comparison.column
            cells = ArrowCells(pa.RecordBatch.from_arrays([metrics[name]], [name]))
            passes &= comparison.passes(Batch(cells))
        return passes

    def keys(self, batch: Batch) -> pa.Array | None:
        """Return each row's `--unique-by` key, or None without that option.

        Keys are text, so that 7 in Parquet, 7.0 in JSON and `7` in a CSV file are one key.
        A row has no key of several columns if all of them are empty, or one that is an id.
        """
        if not self._unique_by:
            return None
        import pyarrow.compute as pc

        texts = [column_types.as_texts(sortable_column(batch, name)) for name in self._unique_by]
        if len(texts) == 1:
            return texts[0]
        has_key = np.logical_or.reduce(list(map(_is_filled, texts)))
        for name, text in zip(self._unique_by, texts, strict=True):
            if _NAME_OF_AN_ID.fullmatch(name):
                has_key &= _is_filled(text)
        texts[0] = columns.null_unless(texts[0], has_key)
        # The lengths come first, so that no two rows of other values can give the same key.
        text_type = texts[0].type
        lengths = [pc.binary_length(text).cast(pa.string()).cast(text_type) for text in texts]
        separator = columns.to_arrow_strings([","]).cast(text_type)[0]
        return pc.binary_join_element_wise(*lengths, *texts, separator)


def _is_filled(text: pa.Array) -> np.ndarray:
    """Say for each row whether it is neither null nor empty."""
    return np.diff(columns.text_rows(columns.plain_text(text)).offsets) > 0


def shortened(keys: pa.Array) -> pa.Array:
    """Return keys as bytes of a bounded size. A null one may become empty."""
    keys = columns.plain_text(keys)
    rows = columns.text_rows(keys)
    if np.diff(rows.offsets).max(initial=0) > _LONGEST_KEY:
        short_keys = [
            key if len(key) <= _LONGEST_KEY else b"#" + hashlib.sha256(key).hexdigest().encode()
            for key in rows.rows()
        ]
        text, offsets = columns.TextRows.joining(short_keys)
        keys = columns.to_arrow_text(np.frombuffer(text, np.uint8), offsets)
    return keys.cast(pa.large_binary())


def conditions_of(options: RunOptions, metrics: Metrics) -> list[tuple[str, Condition]]:
    """Return each condition, after the flag that gave it."""
    conditions = [("--where", condition) for condition in options.where]
    if options.since:
        column = _time_column(options, metrics, "--since")
        conditions.append(("--since", Condition(column, ">=", options.since, is_time=True)))
    if options.until:
        column = _time_column(options, metrics, "--until")
        conditions.append(("--until", Condition(column, "<", options.until, is_time=True)))
    return conditions


def _time_column(options: RunOptions, metrics: Metrics, flag: str) -> str:
    if options.time_column:
        return options.time_column
    grouped_by_period = {group.column for group in options.group_by if group.period}
    if len(grouped_by_period) == 1:
        return grouped_by_period.pop()
    if OWN_TIME in metrics.groupable:
        return OWN_TIME
    raise UsageError(f"{flag} needs the column with each row's time. Give --time-column.")


def _comparison(flag: str, condition: Condition, clock: Clock) -> RowFilter:
    try:
        return RowFilter(condition, clock)
    except ValueError as error:
        raise UsageError(f"{flag} has {quoted(condition.value)}, which {error}.") from None
