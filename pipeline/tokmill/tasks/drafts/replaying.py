"""This module replays the requests of a batch, and turns the outcome into output rows."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.base.errors import DataError
from tokmill.inputs.batch import Batch
from tokmill.runner.job import Breakdown, Measured
from tokmill.serving import metrics, replay
from tokmill.serving.drafters.shared.drafter import Setting
from tokmill.serving.drafters.shared.requests import IdRows
from tokmill.tasks.drafts import summary
from tokmill.tasks.drafts.sources import Requests
from tokmill.traffic.common_fields import common_fields
from tokmill.traffic.duplicates import duplicate_keys
from tokmill.traffic.output_rows import OutputRows


class _Replayed(NamedTuple):
    """The arrays go by request."""

    calls: I64
    turns: I64
    is_served: I64
    folds: I64
    outcome: replay.ReplayOutcome


def measured(
    batch: Batch, requests: Requests, replayer: replay.Replayer, settings: Sequence[Setting]
) -> Measured:
    """Make an output row for each request under each setting."""
    replayed = _replayed(batch, requests, replayer, len(settings))
    calls = requests.calls
    rows = np.arange(len(batch)) if calls is None else calls.rows
    sizes = np.bincount(replayed.calls, minlength=len(rows)) * len(settings)
    output = OutputRows(batch, rows, sizes)
    # No row is rejected once it has been replayed, so each of these is an output row.
    positions = output.positions().reshape(-1, len(settings))  # by request and setting

    def by_output_row(by_request_and_setting: np.ndarray) -> I64:
        values = np.zeros(len(output), np.int64)
        values[positions] = by_request_and_setting
        return values

    counts = dict(zip(replay.METRICS, replayed.outcome.counts, strict=True))
    setting_numbers = np.arange(len(settings))
    is_first = setting_numbers == 0  # The totals count a request once, under its first setting.
    values = counts | {
        "turn": replayed.turns[:, None],
        "requests": is_first,
        "served_requests": np.where(is_first, replayed.is_served[:, None], 0),
        "reply_tokens": np.where(is_first, counts["tokens"], 0),
    }
    found = {name: columns.to_arrow(by_output_row(some)) for name, some in values.items()}
    found["drafter"] = replay.spec_column(settings, by_output_row(setting_numbers))
    result = Measured(found, output.is_empty, output.sources, _breakdowns(replayed, positions))
    if calls is not None:
        result.metrics |= common_fields(calls, output)
        result.duplicate_keys = duplicate_keys(calls, output)
    return result


def _replayed(
    batch: Batch, requests: Requests, replayer: replay.Replayer, setting_count: int
) -> _Replayed:
    no_counts = np.empty((len(replay.METRICS), 0, setting_count), np.int64)
    outcomes = [replay.ReplayOutcome(no_counts, replay.EMPTY_HISTOGRAM, replay.EMPTY_HISTOGRAM)]
    facts = [np.empty((4, 0), np.int64)]  # the first four fields of `_Replayed`
    earlier_requests = 0
    for run in requests.runs:
        try:
            outcome = replayer.replay(run.traffic)
        except MemoryError as error:
            raise DataError(
                f"{batch.constants['_file']}: out of memory from row {batch.rows[0]} on "
                f"({error}). Give suffix a lower history or depth, or use fewer --workers."
            ) from None
        # The first row of these two has the request's number in its run.
        outcome.lengths[0] += earlier_requests
        outcome.sizes[0] += earlier_requests
        earlier_requests += len(run.rows)
        outcomes.append(outcome)
        facts.append(np.stack([run.calls, run.turns, run.is_served, _folds(run.traffic.replies)]))

    calls, turns, is_served, folds = np.hstack(facts)
    whole = replay.ReplayOutcome(*map(np.hstack, zip(*outcomes, strict=True)))
    return _Replayed(calls, turns, is_served, folds, whole)


def _folds(replies: IdRows) -> I64:
    """Choose each reply's fold by a hash of its ids, so that its position makes no difference."""
    first, last = replies.offsets[[0, -1]]
    sums = np.diff(columns.running_totals(replies.ids[first:last])[replies.offsets - first])
    hashes = (sums % 65_521 * 40_503) >> 8
    return np.asarray(hashes % summary.FOLDS)


def _breakdowns(replayed: _Replayed, positions: I64) -> dict[str, Breakdown]:
    counts = replayed.outcome.counts
    request_count, setting_count = positions.shape
    every_setting = np.tile(np.arange(setting_count), request_count)
    terms = metrics.terms(counts.reshape(len(counts), -1))
    sums = _breakdown(positions.ravel(), {summary.SETTING: every_setting}, terms)

    request, setting, length, drafts = replayed.outcome.lengths
    keys = {summary.SETTING: setting, summary.LENGTH: length}
    lengths = _breakdown(positions[request, setting], keys, {"drafts": drafts})

    request, setting, size, steps = replayed.outcome.sizes
    keys = {summary.SETTING: setting, summary.FOLD: replayed.folds[request], summary.LENGTH: size}
    sizes = _breakdown(positions[request, setting], keys, {"steps": steps})
    return {summary.SUMS: sums, summary.LENGTHS: lengths, summary.SIZES: sizes}


def _breakdown(
    output_rows: I64, keys: Mapping[str, np.ndarray], sums: Mapping[str, np.ndarray]
) -> Breakdown:
    key_columns = {name: columns.to_arrow(values) for name, values in keys.items()}
    sum_columns = {name: columns.to_arrow(values) for name, values in sums.items()}
    return Breakdown(output_rows, key_columns, sum_columns, by_output_row=True)
