"""This module gives the gauge `idle_hours`: the hours since the newest row."""

import functools
from collections.abc import Iterator
from typing import Any

from tokmill.inputs.timestamps import SECOND
from tokmill.runner.metrics import IDLE_HOURS, Gauge, GaugeInput, Reading
from tokmill.runner.totals import row_times, tally

_Group = tuple[Any, ...]  # its value in each column


def _readings(given: GaugeInput) -> Iterator[Reading]:
    newest = _newest_times(given)
    table = tally.regrouped(given.tallies[tally.GROUPS], given.labels, ["rows"])
    groups = [tuple(key.values()) for key, _ in tally.each_row(table)]
    # Stray rows that lack a key have no logger of their own, which could have stopped.
    named_groups = [group for group in groups if None not in group]
    for group in named_groups or groups or [(None,) * len(given.labels)]:
        hours = hours_since(newest[group], given.now) if group in newest else None
        yield Reading(dict(zip(given.labels, group, strict=True)), {IDLE_HOURS: hours})


def hours_since(time: int, now: int) -> float:
    return round(max(0, now - time) / (3600 * SECOND), 2)


def _newest_times(given: GaugeInput) -> dict[_Group, int]:
    """Return the time of each group's newest row that is not in the future."""
    newest: dict[_Group, int] = {}
    furthest: dict[_Group, int] = {}
    for group, time in row_times.timed_keys(given.tallies, given.labels):
        furthest[group] = max(time, furthest.get(group, time))
        if row_times.is_past(time, given.now):
            newest[group] = max(time, newest.get(group, time))

    # Results may have been stored without their times by these columns. Periods tell the least.
    for group, start in _starts_of_periods(given) if given.labels else ():
        if furthest.get(group, row_times.NOT_STORED) < start <= given.now:
            newest[group] = max(start, newest.get(group, start))
    return newest


def _starts_of_periods(given: GaugeInput) -> Iterator[tuple[_Group, int]]:
    """Yield the start of each period in which a group has rows."""
    start_of = functools.cache(row_times.start_of)
    for column in given.options.group_by:
        if not column.period:
            continue
        table = tally.merged_by(
            given.tallies[tally.GROUPS], [*given.labels, column.label], ["rows"]
        )
        present = given.clock.period_of(given.now, column.period)
        for key, _ in tally.each_row(table):
            name = key.pop(column.label)
            if name and "0001" < name <= present:
                yield tuple(key.values()), start_of(name, column.period, given.clock)


IDLENESS = Gauge(IDLE_HOURS, _readings)
