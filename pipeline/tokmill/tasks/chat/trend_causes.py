"""This module lists the causes of a day's change in cost, which add up to it exactly."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.runner.metrics import OWN_TIME
from tokmill.runner.option_values import GroupBy
from tokmill.runner.totals import adding, tally
from tokmill.tasks.chat import breakdowns
from tokmill.tasks.chat.summary import Cause
from tokmill.tasks.chat.trend_effects import Effect, Lines, Unit, UsualDay

MOST_CAUSES = 100  # that have a key; the others are added up by cause

_NAMES = (*(effect.name.lower() for effect in Effect), None)
_UNKNOWN = _NAMES.index(None)
_PLACES = 6  # of a dollar
_MODEL = "#model"
# An owner may move its calls between the values of these columns.
_COLUMNS_OF_MODELS = (_MODEL, "model", "_provider")
_WEIGHT_OF_ODDEST_DAY = 0.1


def causes_of(
    change: Decimal, by_day: pa.Table, days: Sequence[str], group_labels: Sequence[str]
) -> list[Cause]:
    """Explain the change on the last of these days. `by_day` is the breakdown DAYS."""
    table = by_day.take(columns.to_arrow(np.flatnonzero(_positions(by_day, days) >= 0)))
    if not len(table):
        return []
    labels = [label for label in group_labels if _can_be_compared_by(label, table, days)]
    # Sorted keys make the floats' sums, and so the causes, the same however the rows were split.
    table = tally.regrouped(table, [*labels, _MODEL, "#day"])
    key_labels = labels or [_MODEL]
    owner_labels = [label for label in labels if label not in _COLUMNS_OF_MODELS]
    lines = _numbered(table, [*labels, _MODEL])
    row_of_line = _one_row_of_each(lines)
    owners = _numbered(table, owner_labels)
    keys = _numbered(table, key_labels)

    usual = UsualDay(_as_lines(table, days, lines, owners[row_of_line]))
    effects = [_by_key(usual.effects(day), keys[row_of_line]) for day in range(len(days))]
    dollars = _adding_up_to(float(change), effects[-1], np.array(effects[:-1]))

    # An owner with any older rows has only their costs to compare with, which show no cause.
    is_unknown = np.zeros(len(dollars), bool)
    is_unknown[keys[np.isin(owners, owners[_is_older(table)])]] = True
    dollars = np.column_stack([dollars, np.where(is_unknown, dollars.sum(axis=1), 0)])
    dollars[is_unknown, :_UNKNOWN] = 0

    key_table = tally.ungrouped(_key_columns(table, key_labels), {})
    return _listed(change, dollars, key_table.take(columns.to_arrow(_one_row_of_each(keys))))


def _can_be_compared_by(label: str, table: pa.Table, days: Sequence[str]) -> bool:
    """Say whether the usual day has the values of this `--group-by` column.

    It lacks those of a time, and of a column that was not yet logged or stored. By such a column,
    all calls would seem to be new.
    """
    group = GroupBy.parse(label)
    if group.period or group.column == OWN_TIME:
        return False
    positions = _positions(table, days)
    is_earlier = positions < len(days) - 1
    has_value = columns.present(tally.key_of(table, label))
    if not is_earlier.any():
        return bool(has_value.any())
    days_with_calls = np.count_nonzero(np.bincount(positions[is_earlier]))
    days_with_values = np.count_nonzero(np.bincount(positions[is_earlier & has_value]))
    return bool(2 * days_with_values > days_with_calls)


def _positions(table: pa.Table, days: Sequence[str]) -> I64:
    """Return the position of each row's day among these, or -1."""
    encoded = tally.key_of(table, "#day").dictionary_encode(null_encoding="encode")
    by_code = [days.index(day) if day in days else -1 for day in encoded.dictionary.to_pylist()]
    return np.asarray(np.array(by_code, np.int64)[columns.to_numpy(encoded.indices)])


def _numbered(table: pa.Table, labels: Sequence[str]) -> I64:
    return adding.group_numbers((tally.key_of(table, label) for label in labels), len(table))


def _one_row_of_each(numbers: I64) -> I64:
    rows = np.zeros(numbers.max() + 1, np.int64)
    rows[numbers] = np.arange(len(numbers))
    return rows


def _key_columns(table: pa.Table, labels: Sequence[str]) -> dict[str, pa.Array]:
    return {"model" if label == _MODEL else label: tally.key_of(table, label) for label in labels}


def _sums(table: pa.Table, name: str) -> np.ndarray:
    """Return a sum of each row. It is absent if all rows were stored before it existed."""
    return tally.numbers_of(table, name) if name in table.column_names else np.zeros(len(table))


def _is_older(table: pa.Table) -> np.ndarray:
    """Say for each row whether some of its calls were stored with no sums but their cost."""
    return np.asarray(_sums(table, "calls") + _sums(table, "free_rows") < _sums(table, "rows"))


def _as_lines(table: pa.Table, days: Sequence[str], lines: I64, owner_of_line: I64) -> Lines:
    whole_costs = _sums(table, "cost_usd")
    costs = np.zeros((len(table), len(Unit)))
    costs[:, Unit.INPUT] = _sums(table, "input")
    costs[:, Unit.READ] = _sums(table, "cache_reads")
    costs[:, Unit.WRITE] = _sums(table, "cache_writes")
    costs[:, Unit.CALL] = _sums(table, "fees")
    costs[:, Unit.OUTPUT] = whole_costs - costs.sum(axis=1)

    amounts = np.zeros_like(costs)
    amounts[:, Unit.READ] = _sums(table, breakdowns.PAID_READS)
    amounts[:, Unit.WRITE] = _sums(table, breakdowns.PAID_WRITES)
    uncached = _sums(table, breakdowns.PAID_PROMPT) - amounts.sum(axis=1)
    amounts[:, Unit.INPUT] = np.maximum(uncached, 0)
    amounts[:, Unit.OUTPUT] = _sums(table, breakdowns.PAID_COMPLETION)
    paid_calls = _sums(table, "rows") - _sums(table, "free_rows") - _sums(table, "unpriced_rows")
    amounts[:, Unit.CALL] = np.maximum(paid_calls, whole_costs > 0)

    shape = (len(days), len(owner_of_line), len(Unit))
    by_line = Lines(np.zeros(shape), np.zeros(shape), owner_of_line)
    positions = _positions(table, days)
    by_line.amounts[positions, lines] = amounts
    by_line.costs[positions, lines] = costs
    return by_line


def _by_key(effects: np.ndarray, key_of_line: I64) -> np.ndarray:
    return np.stack([np.bincount(key_of_line, of_effect) for of_effect in effects.T], axis=1)


def _adding_up_to(change: float, effects: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """Correct the effects, since the keys' usual days do not add up to the whole's median day.

    That gap comes from what varied on the earlier days, so it is shared in proportion to their
    effects. A steady key gets none of it.
    """
    gap = change - effects.sum()
    departures = np.maximum(-np.sign(gap) * earlier, 0)
    weights = departures.sum(axis=0)
    # One odd day hardly moves a median. But with calls, keys that are seen only once together do.
    discounts = (1 - _WEIGHT_OF_ODDEST_DAY) * departures.max(axis=0)
    discounts[:, Effect.CALLS] = 0
    weights -= discounts
    if not weights.any():
        return effects
    return np.asarray(effects + gap * weights / weights.sum())


def _listed(change: Decimal, dollars: np.ndarray, keys: pa.Table) -> list[Cause]:
    """List the largest of these dollars, which go by key and cause, and then the others' sums."""
    sizes = np.abs(dollars).round(_PLACES + 3).ravel()
    largest = np.argsort(-sizes, kind="stable")[:MOST_CAUSES]
    key_numbers, cause_numbers = np.unravel_index(largest, dollars.shape)
    key_values = tally.dicts_of(keys.take(columns.to_arrow(key_numbers)), keys.column_names)
    named = list(map(_cause, key_values, cause_numbers, dollars[key_numbers, cause_numbers]))

    unlisted = dollars.copy()
    unlisted[key_numbers, cause_numbers] = 0
    others = [_cause({}, number, usd) for number, usd in enumerate(unlisted.sum(axis=0))]
    rounding_error = change - sum(cause.usd for cause in [*named, *others])
    named[0].usd += rounding_error
    return [*_largest_first(named), *_largest_first(others)]


def _cause(key: dict[str, Any], number: int, usd: float) -> Cause:
    return Cause(key=key, cause=_NAMES[number], usd=Decimal(f"{usd:.{_PLACES}f}"))


def _largest_first(causes: Sequence[Cause]) -> list[Cause]:
    felt = [cause for cause in causes if cause.usd]
    return sorted(felt, key=lambda cause: abs(cause.usd), reverse=True)
