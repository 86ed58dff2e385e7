"""This module replays the requests of a batch, and turns the outcome into output rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.base.errors import DataError
from tokmill.inputs.batch import Batch
from tokmill.runner.job import Measured
from tokmill.serving import replay
from tokmill.serving.drafters.shared.drafter import Setting
from tokmill.serving.replay import EMPTY_HISTOGRAM, Replayer, ReplayOutcome
from tokmill.tasks.drafts.breakdowns import breakdowns_of, folds_of
from tokmill.tasks.drafts.sources import BatchRequests, RequestChunk
from tokmill.traffic.common_fields import common_fields
from tokmill.traffic.duplicates import duplicate_keys
from tokmill.traffic.output_rows import OutputRows

_REQUEST_ROW = 0  # This row of a histogram has the index of each bin's request.


class _ReplayedRequests(NamedTuple):
    """This is what is kept of requests once they are replayed. The arrays go by request."""

    calls: I64
    turns: I64
    is_served: np.ndarray
    folds: I64
    outcome: ReplayOutcome


def measure_requests(
    batch: Batch, requests: BatchRequests, replayer: Replayer, settings: Sequence[Setting]
) -> Measured:
    """Make an output row for each request under each setting."""
    parts = [_replay_chunk(batch, chunk, replayer) for chunk in requests.chunks]
    replayed = _joined(parts, len(settings))

    calls = requests.calls
    row_of_each_call = np.arange(len(batch)) if calls is None else calls.rows
    requests_by_call = np.bincount(replayed.calls, minlength=len(row_of_each_call))
    output = OutputRows(batch, row_of_each_call, requests_by_call * len(settings))
    # No row is rejected once it has been replayed, so every request has its output rows.
    output_rows = output.positions().reshape(-1, len(settings))  # by request and setting

    measured = Measured(
        metrics=_metric_columns(replayed, settings, output_rows, len(output)),
        is_null=output.is_empty,
        sources=output.sources,
        breakdowns=breakdowns_of(replayed.outcome, replayed.folds, output_rows),
    )
    if calls is not None:
        measured.metrics |= common_fields(calls, output)
        measured.duplicate_keys = duplicate_keys(calls, output)
    return measured


def _replay_chunk(batch: Batch, chunk: RequestChunk, replayer: Replayer) -> _ReplayedRequests:
    try:
        outcome = replayer.replay(chunk.traffic)
    except MemoryError as error:
        raise DataError(
            f"{batch.constants['_file']}: the replay ran out of memory at row {batch.rows[0]} or "
            f"later ({error}). Use fewer --workers, or give the drafter suffix a lower history or "
            "depth."
        ) from None
    folds = folds_of(chunk.traffic.replies)
    return _ReplayedRequests(chunk.calls, chunk.turns, chunk.is_served, folds, outcome)


def _joined(parts: Sequence[_ReplayedRequests], setting_count: int) -> _ReplayedRequests:
    """Put the chunks of a batch end to end, and number their requests through."""
    if not parts:
        return _no_requests(setting_count)
    earlier_requests = 0
    for part in parts:
        part.outcome.lengths[_REQUEST_ROW] += earlier_requests
        part.outcome.sizes[_REQUEST_ROW] += earlier_requests
        earlier_requests += len(part.calls)

    outcome = ReplayOutcome(
        counts=np.concatenate([part.outcome.counts for part in parts], axis=1),
        lengths=np.concatenate([part.outcome.lengths for part in parts], axis=1),
        sizes=np.concatenate([part.outcome.sizes for part in parts], axis=1),
    )
    return _ReplayedRequests(
        calls=np.concatenate([part.calls for part in parts]),
        turns=np.concatenate([part.turns for part in parts]),
        is_served=np.concatenate([part.is_served for part in parts]),
        folds=np.concatenate([part.folds for part in parts]),
        outcome=outcome,
    )


def _no_requests(setting_count: int) -> _ReplayedRequests:
    empty = np.empty(0, np.int64)
    counts = np.empty((len(replay.METRICS), 0, setting_count), np.int64)
    outcome = ReplayOutcome(counts, EMPTY_HISTOGRAM, EMPTY_HISTOGRAM)
    return _ReplayedRequests(empty, empty, np.empty(0, bool), empty, outcome)


def _metric_columns(
    replayed: _ReplayedRequests, settings: Sequence[Setting], output_rows: I64, row_count: int
) -> dict[str, pa.Array]:
    """Return the job's own metrics. `output_rows` goes by request and setting."""

    def by_output_row(rows: I64, values: np.ndarray | int) -> I64:
        column = np.zeros(row_count, np.int64)
        column[rows] = values
        return column

    counts = dict(zip(replay.METRICS, replayed.outcome.counts, strict=True))
    numbers = {name: by_output_row(output_rows, values) for name, values in counts.items()}
    numbers["turn"] = by_output_row(output_rows, replayed.turns[:, np.newaxis])

    # The totals count each request once, in the row of its first setting.
    first_rows = output_rows[:, 0]
    numbers["requests"] = by_output_row(first_rows, 1)
    numbers["served_requests"] = by_output_row(first_rows, replayed.is_served)
    numbers["reply_tokens"] = by_output_row(first_rows, counts["tokens"][:, 0])

    metric_columns = {name: columns.to_arrow(values) for name, values in numbers.items()}
    setting_numbers = by_output_row(output_rows, np.arange(len(settings)))
    metric_columns["drafter"] = replay.spec_column(settings, setting_numbers)
    return metric_columns
