"""Which rows a run counts: `--where`, `--since`, `--until`, `--sample` and `--unique-by`."""

import hashlib

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.errors import UsageError, quoted
from tokmill.inputs import column_types
from tokmill.inputs.batch import Batch
from tokmill.inputs.cells.arrow import ArrowCells
from tokmill.inputs.choosing.choice import Choice
from tokmill.inputs.choosing.comparing import Comparison
from tokmill.inputs.choosing.sampling import Draw
from tokmill.inputs.choosing.spelling import Condition
from tokmill.inputs.contents import text_hashes
from tokmill.runner.grouping import sortable_column
from tokmill.runner.job import Job
from tokmill.runner.metrics import OWN_TIME, Metrics

_LONGEST_KEY = 64  # a longer one is stored as its SHA-256, in a length that no other key has


class Selection:
    def __init__(self, job: Job, metrics: Metrics) -> None:
        options = job.options
        comparisons = [_comparison(job, flag, one) for flag, one in conditions_of(job, metrics)]
        of_columns = [one for one in comparisons if one.column not in metrics.groupable]
        self.choice = Choice(of_columns, options.sample, options.seed)
        self.of_metrics = [one for one in comparisons if one.column in metrics.groupable]
        self._unique_by = sorted(options.unique_by)

    def chosen(self, batch: Batch, draw: Draw | None) -> tuple[Batch, int]:
        """The rows to measure, and how many of those that were drawn fail a condition."""
        keys = self.keys(batch) if self.choice.share else None
        hashes = None if keys is None else text_hashes(keys) * columns.present(keys)
        drawn = self.choice.sampled(batch, draw, hashes)
        passing = self.choice.filtered(drawn)
        return passing, len(drawn) - len(passing)

    def pass_as_measured(self, metrics: dict[str, pa.Array], rows: int) -> np.ndarray:
        passes = np.ones(rows, bool)
        for one in self.of_metrics:
            cells = ArrowCells(pa.RecordBatch.from_arrays([metrics[one.column]], [one.column]))
            passes &= one.passes(Batch(cells))
        return passes

    def keys(self, batch: Batch) -> pa.Array | None:
        """As text, so that 7 in Parquet, 7.0 in JSON and `7` in a CSV file are one key."""
        if not self._unique_by:
            return None
        import pyarrow.compute as pc

        parts = [column_types.as_texts(sortable_column(batch, name)) for name in self._unique_by]
        if len(parts) == 1:
            return parts[0]
        sizes = [pc.binary_length(part).cast(pa.string()).cast(parts[0].type) for part in parts]
        separator = columns.to_arrow_strings([","]).cast(parts[0].type)[0]
        return pc.binary_join_element_wise(*sizes, *parts, separator)


def shortened(keys: pa.Array) -> pa.Array:
    """Keys that have no nulls, as bytes of a bounded size."""
    rows = columns.text_rows(keys := columns.plain_text(keys))
    if np.diff(rows.offsets).max(initial=0) > _LONGEST_KEY:
        text, offsets = columns.TextRows.joining(
            [
                key if len(key) <= _LONGEST_KEY else b"#" + hashlib.sha256(key).hexdigest().encode()
                for key in rows.rows()
            ]
        )
        keys = columns.to_arrow_text(np.frombuffer(text, np.uint8), offsets)
    return keys.cast(pa.large_binary())


def conditions_of(job: Job, metrics: Metrics) -> list[tuple[str, Condition]]:
    """Each with the flag that gave it."""
    options = job.options
    span = ("--since", ">=", options.since), ("--until", "<", options.until)
    return [("--where", condition) for condition in options.where] + [
        (flag, Condition(_time_column(job, metrics, flag), operator, time, is_time=True))
        for flag, operator, time in span
        if time
    ]


def _time_column(job: Job, metrics: Metrics, flag: str) -> str:
    grouped = {group.column for group in job.options.group_by if group.period}
    if job.options.time_column or len(grouped) == 1:
        return job.options.time_column or grouped.pop()
    if OWN_TIME not in metrics.groupable:
        raise UsageError(f"{flag} needs the column with each row's time. Give --time-column.")
    return OWN_TIME


def _comparison(job: Job, flag: str, condition: Condition) -> Comparison:
    try:
        return Comparison(condition, job.clock)
    except ValueError as error:
        raise UsageError(f"{flag} has {quoted(condition.value)}, which {error}.") from None
