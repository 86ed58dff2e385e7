"""A run stores three breakdowns of its replay, and its summary is made from those alone.

None of them depends on the cost of a step, so a rerun at another cost replays nothing. This module
both writes and reads them. Their names and keys are stored in output folders.
"""

import collections
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.runner.job import Breakdown
from tokmill.runner.totals import tally
from tokmill.serving import metrics
from tokmill.serving.drafters.shared.requests import IdRows
from tokmill.serving.replay import ReplayOutcome

# These are the breakdowns.
_SUMS = "drafters"  # the sums of `metrics.terms`, by setting
_ACCEPTED_LENGTHS = "accepted_lengths"  # the drafts, by setting and by their accepted length
_STEP_SIZES = "step_sizes"  # the steps, by setting, by fold and by their size

# These are their keys.
_SETTING = "#setting"  # a setting's number, which is its index among the run's settings
_LENGTH = "#length"  # an accepted length, or the size of a step
_FOLD = "#fold"

# The requests are split into so many folds. Two settings are compared on each fold, to tell a true
# gap between them from noise.
_FOLD_COUNT = 16
_HASH_MODULUS = 65_521
_HASH_MULTIPLIER = 40_503
_DROPPED_HASH_BITS = 8


def folds_of(replies: IdRows) -> I64:
    """Choose each reply's fold by a hash of its ids, so that its position makes no difference."""
    start = replies.offsets[0]
    end = replies.offsets[-1]
    running_sums = columns.running_totals(replies.ids[start:end])
    sums_of_ids = np.diff(running_sums[replies.offsets - start])
    hashes = (sums_of_ids % _HASH_MODULUS * _HASH_MULTIPLIER) >> _DROPPED_HASH_BITS
    return np.asarray(hashes % _FOLD_COUNT)


def breakdowns_of(outcome: ReplayOutcome, folds: I64, output_rows: I64) -> dict[str, Breakdown]:
    """Return a batch's breakdowns. `folds` goes by request, and `output_rows` also by setting."""
    request_count, setting_count = output_rows.shape
    settings = np.tile(np.arange(setting_count), request_count)
    terms = metrics.terms(outcome.counts.reshape(len(outcome.counts), -1))
    sums = _breakdown(output_rows.ravel(), {_SETTING: settings}, terms)

    requests, settings, lengths, drafts = outcome.lengths
    keys = {_SETTING: settings, _LENGTH: lengths}
    accepted_lengths = _breakdown(output_rows[requests, settings], keys, {"drafts": drafts})

    requests, settings, sizes, steps = outcome.sizes
    keys = {_SETTING: settings, _FOLD: folds[requests], _LENGTH: sizes}
    step_sizes = _breakdown(output_rows[requests, settings], keys, {"steps": steps})
    return {_SUMS: sums, _ACCEPTED_LENGTHS: accepted_lengths, _STEP_SIZES: step_sizes}


def _breakdown(
    output_rows: I64, keys: Mapping[str, np.ndarray], sums: Mapping[str, np.ndarray]
) -> Breakdown:
    key_columns = {name: columns.to_arrow(values) for name, values in keys.items()}
    sum_columns = {name: columns.to_arrow(values) for name, values in sums.items()}
    return Breakdown(output_rows, key_columns, sum_columns, by_output_row=True)


class SettingCounts(NamedTuple):
    """This is what one setting did on the requests of one group."""

    sums: Mapping[str, Any]  # of `metrics.terms`
    drafts_by_length: Mapping[int, int]
    steps_by_fold_and_size: Mapping[int, Mapping[int, int]]


_GroupAndSetting = tuple[Any, ...]  # a group's value for each label, then a setting's number


class CountsByGroup:
    """This holds a run's breakdowns, added up by group. With no labels, the whole is one group."""

    def __init__(self, breakdowns: Mapping[str, pa.Table], labels: Sequence[str]) -> None:
        self._labels = labels
        self._sums: dict[_GroupAndSetting, dict[str, Any]] = {}
        self._drafts: dict[_GroupAndSetting, dict[int, int]] = {}
        self._steps: dict[_GroupAndSetting, dict[int, dict[int, int]]] = {}

        for key, sums in self._rows(breakdowns, _SUMS):
            self._sums[tuple(key.values())] = sums
        for key, sums in self._rows(breakdowns, _ACCEPTED_LENGTHS, _LENGTH):
            length = key.pop(_LENGTH)
            by_length = self._drafts.setdefault(tuple(key.values()), {})
            by_length[length] = sums["drafts"]
        for key, sums in self._rows(breakdowns, _STEP_SIZES, _FOLD, _LENGTH):
            fold = key.pop(_FOLD)
            size = key.pop(_LENGTH)
            by_fold = self._steps.setdefault(tuple(key.values()), {})
            by_fold.setdefault(fold, {})[size] = sums["steps"]

    def _rows(
        self, breakdowns: Mapping[str, pa.Table], name: str, *further_keys: str
    ) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
        """Yield a breakdown's keys and sums, by group, by setting and by the further keys."""
        if name in breakdowns:
            keys = [*self._labels, _SETTING, *further_keys]
            yield from tally.each_row(tally.regrouped(breakdowns[name], keys))

    def of(self, group_key: Mapping[str, Any], setting_number: int) -> SettingCounts:
        """Return a setting's counts in a group. They are all 0 if the group has no request."""
        key = (*(group_key[label] for label in self._labels), setting_number)
        return SettingCounts(
            sums=self._sums.get(key) or collections.Counter(),
            drafts_by_length=self._drafts.get(key, {}),
            steps_by_fold_and_size=self._steps.get(key, {}),
        )
