"""This module tallies when rows were logged, and reads the oldest and the newest time back.

Such a tally has the key `time`, and keeps only a few times of each batch.
"""

import datetime as dt
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.inputs.timestamps import SECOND, Clock, Times
from tokmill.runner import present
from tokmill.runner.option_values import GroupBy
from tokmill.runner.totals import adding, tally
from tokmill.runner.totals.summary import Dates

TIMES = "#times"  # the tally of all rows' own times
# Before a period group's label, these name the tallies of `of_period_group`.
NEWEST = "#newest:"
UNDATED = "#undated:"
NOT_STORED = int(np.iinfo(np.int64).min)  # stands for the times that a folder does not have

_TIME = "time"
_NEVER = NOT_STORED  # the newest time of rows that have none
_CLOCK_SKEW = 300 * SECOND  # A row that is less far ahead than this is not in the future.
_MOST_GROUPS_TIMED = 100  # in a batch; the times of more would be much of a ledger's size
_ROWS_GLANCED_AT = 1024

Tallies = Mapping[str, pa.Table]


def name_by(labels: Sequence[str]) -> str:
    """Name the tally of the rows' times by these `--group-by` columns."""
    return f"{TIMES} by {json.dumps(sorted(labels))}" if labels else TIMES


def of_rows(
    times: Times,
    group_keys: Mapping[str, pa.Array],
    wanted_labels: Sequence[Sequence[str]],
    members: I64 | None,
) -> dict[str, pa.Table]:
    """Return the tallies of a batch's times: for the whole, and by each column that has few values.

    They are also made by each list of `wanted_labels`, however many groups that gives.
    """
    member_key = _member_key(members)
    tallies = {TIMES: _extremes(times, member_key)}
    for label, keys in group_keys.items():
        is_timed = times.is_known if _has_few_values(keys) else np.zeros(len(keys), bool)
        chosen_times = Times(times.values, is_timed)
        tallies[name_by([label])] = _extremes(chosen_times, member_key | {label: keys})
    for labels in wanted_labels:
        wanted_keys = {label: group_keys[label] for label in sorted(labels)}
        tallies[name_by(labels)] = _extremes(times, member_key | wanted_keys)
    return tallies


def _has_few_values(keys: pa.Array) -> bool:
    def count_values(some: pa.Array) -> int:
        return int(adding.group_numbers([some], len(some)).max(initial=-1)) + 1

    # A glance is enough to rule most columns of many values out.
    return all(count_values(some) <= _MOST_GROUPS_TIMED for some in (keys[:_ROWS_GLANCED_AT], keys))


def _extremes(times: Times, keys: Mapping[str, pa.Array]) -> pa.Table:
    """Keep each key's oldest time, its newest, and its newest that is not in the future."""
    rows = np.flatnonzero(times.is_known)
    values = times.values[rows]
    dated_keys = [adding.keys_at(key, rows) for key in keys.values()]
    owners = adding.group_numbers(dated_keys, len(rows))
    owner_count = int(owners.max(initial=-1)) + 1
    row_of_owner = np.zeros(owner_count, np.int64)
    row_of_owner[owners] = rows

    oldest = -_greatest(-values, owners, owner_count)
    newest = _greatest(values, owners, owner_count)
    is_past = values <= present.now() + _CLOCK_SKEW
    newest_past = np.maximum(oldest, _greatest(values[is_past], owners[is_past], owner_count))

    kept = np.concatenate([oldest, newest_past, newest])
    their_keys = {name: adding.keys_at(key, np.tile(row_of_owner, 3)) for name, key in keys.items()}
    return tally.tally(their_keys | {_TIME: columns.to_arrow(kept)}, {})


def of_period_group(
    group: GroupBy, times: Times, is_rejected: np.ndarray, members: I64 | None
) -> dict[str, pa.Table]:
    """Return two tallies of a batch, by which a budget finds the last day and what it lacks.

    One has the newest time that is not in the future, and the newest of all. The other counts the
    skipped rows that have no time, under the time of their batch. With `members`, which goes by
    row, each member is taken for a batch of its own.
    """
    now = present.now()
    owners = np.zeros(len(is_rejected), np.int64) if members is None else members
    owner_count = int(owners.max(initial=0)) + 1
    is_past = times.is_known & (times.values <= now + _CLOCK_SKEW)
    newest_past = _greatest(times.values[is_past], owners[is_past], owner_count)
    newest = _greatest(times.values[times.is_known], owners[times.is_known], owner_count)
    batch_times = np.select([newest_past != _NEVER, newest != _NEVER], [newest_past, newest], now)

    def keys(time_values: I64, their_owners: I64) -> dict[str, pa.Array]:
        member_key = _member_key(None if members is None else their_owners)
        return member_key | {_TIME: columns.to_arrow(time_values)}

    dated = np.flatnonzero(newest != _NEVER)
    newest_times = np.concatenate([batch_times[dated], newest[dated]])
    undated = owners[is_rejected & ~times.is_known]
    undated_rows = {"rows": np.ones(len(undated), np.int64)}
    return {
        NEWEST + group.label: tally.tally(keys(newest_times, np.tile(dated, 2)), {}),
        UNDATED + group.label: tally.tally(keys(batch_times[undated], undated), undated_rows),
    }


def _greatest(values: I64, owners: I64, owner_count: int) -> I64:
    greatest = np.full(owner_count, _NEVER)
    np.maximum.at(greatest, owners, values)
    return greatest


def _member_key(members: I64 | None) -> dict[str, pa.Array]:
    return {} if members is None else {tally.MEMBER: columns.to_arrow(members)}


def tally_of(times: Sequence[int]) -> pa.Table:
    return tally.tally({_TIME: columns.to_arrow(np.array(times, np.int64))}, {})


def start_of(name: str, period: str, clock: Clock) -> int:
    """Return the time at which the period of this name begins."""
    suffix = {"hour": ":00", "day": "", "week": "-1", "month": "-01"}[period]
    return clock.parse(dt.datetime.fromisoformat(name + suffix))


def times_in(tallies: Tallies, name: str) -> I64:
    """Return the times of a tally, which may be absent."""
    if name not in tallies:
        return np.zeros(0, np.int64)
    return columns.to_numpy(tally.key_of(tallies[name], _TIME))


def timed_keys(tallies: Tallies, labels: Sequence[str]) -> list[tuple[tuple[Any, ...], int]]:
    """Return each stored time, after its group's values in these columns."""
    table = tallies.get(name_by(labels))
    keys = [key for key, _ in tally.rows_of(table)] if table else []
    return [(tuple(key[label] for label in labels), key[_TIME]) for key in keys]


def is_past(time: int, now: int) -> bool:
    """Say whether a time is a real one that has come, and not that of a clock which is ahead."""
    return NOT_STORED < time <= now + _CLOCK_SKEW


def newest_of(times: I64, now: int) -> int | None:
    """Return the last time that is not in the future, or the last of all if they all are."""
    stored = times[times != NOT_STORED]
    past = stored[stored <= now + _CLOCK_SKEW]
    if not len(stored):
        return None
    return int(past.max() if len(past) else stored.max())


def dates_of(tallies: Tallies, clock: Clock, now: int) -> Dates | None:
    """Return the dates that the rows cover, or None if no row has a time."""
    times = times_in(tallies, TIMES)
    newest = newest_of(times, now)
    if newest is None:
        return None
    oldest = int(times.min())
    furthest = int(times.max())
    newest_second = np.datetime64(newest // SECOND, "s")
    return Dates(
        first=None if oldest == NOT_STORED else clock.period_of(oldest, "day"),
        last=clock.period_of(newest, "day"),
        newest=f"{newest_second}+00:00",
        ahead_to=None if is_past(furthest, now) else clock.period_of(furthest, "day"),
    )
