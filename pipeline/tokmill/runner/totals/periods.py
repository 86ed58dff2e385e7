"""This module sorts the groups of a budget by their periods: the latest, the others, and none."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.inputs.timestamps import DAY, SECOND, Clock, Times
from tokmill.runner.option_values import GroupBy
from tokmill.runner.totals import adding, row_times, tally
from tokmill.runner.totals.findings import Key

_HOUR = 3600 * SECOND
_SEARCHED_FOR_GAPS = 366 * DAY  # One row from a clock that was never set would open a vast gap.


class Periods(NamedTuple):
    """These are the periods of one `--group-by` column. Their names sort in time."""

    label: str
    period: str
    names: Sequence[str]  # of those that have rows, rising
    newest_time: int
    first_latest: str  # The latest ones overlap the 24 hours before the newest row.
    last_latest: str
    present: str  # It is not over yet.
    recent_skipped_rows: int  # that have no time, but were read with rows of the latest periods

    @classmethod
    def of(
        cls, group: GroupBy, table: pa.Table, tallies: row_times.Tallies, clock: Clock, now: int
    ) -> "Periods | None":
        """Return None unless this is a column of periods, in which some row has a time."""
        if not group.period:
            return None
        names = sorted(tally.key_of(table, group.label).drop_null().unique().to_pylist())
        if not names:
            return None
        times = row_times.times_in(tallies, row_times.NEWEST + group.label)
        newest = row_times.newest_of(times, now)
        if newest is None:
            newest = row_times.start_of(names[-1], group.period, clock)
        start = newest - DAY
        return cls(
            group.label,
            group.period,
            names,
            newest,
            first_latest=clock.period_of(start, group.period),
            last_latest=clock.period_of(newest, group.period),
            present=clock.period_of(now, group.period),
            recent_skipped_rows=_skipped_rows_since(start, group, tallies),
        )

    def is_latest(self, name: str, *, with_later: bool) -> bool:
        """`with_later` takes in the periods of rows from a clock that is ahead."""
        return self.first_latest <= name and (with_later or name <= self.last_latest)

    def rows_in_latest(self, table: pa.Table, *, with_later: bool) -> np.ndarray:
        latest = [name for name in self.names if self.is_latest(name, with_later=with_later)]
        return is_one_of(tally.key_of(table, self.label), latest)

    def without_rows(self, table: pa.Table, clock: Clock, end: int) -> Iterator[Key]:
        """Yield the key of each period up to `end` in which a group that has begun has no row.

        A team may have left for good. So with such a column, only a gap's first period is given.
        """
        hours = np.arange(end, end - _SEARCHED_FOR_GAPS, -_HOUR)
        named_hours = clock.periods(Times(hours, np.ones(len(hours), bool)), self.period)
        calendar = sorted(named_hours.unique().to_pylist())

        if len(tally.key_names(table)) > 1:
            yield from self._first_of_each_gap(table, calendar)
            return
        for name in sorted(set(calendar) - set(self.names)):
            if name > self.names[0]:
                yield {self.label: name}

    def _first_of_each_gap(self, table: pa.Table, calendar: list[str]) -> Iterator[Key]:
        """Yield the key that follows each group's period, wherever the table lacks that key."""
        import pyarrow.compute as pc

        keys = table.select(tally.key_names(table))
        names = tally.key_of(keys, self.label)
        positions = pc.index_in(names, columns.to_arrow_strings(calendar))
        keys = keys.filter(positions.is_valid())
        positions = columns.to_numpy(positions.drop_null())

        undated = tally.with_key(keys, self.label, pa.nulls(len(keys)))
        groups = adding.group_numbers(map(tally.one_array, undated.columns), len(keys))
        cells = groups * len(calendar) + positions
        is_before_gap = (positions + 1 < len(calendar)) & ~np.isin(cells + 1, cells)

        before_gaps = tally.each_row(keys.filter(columns.to_arrow(is_before_gap)))
        for (key, _), position in zip(before_gaps, positions[is_before_gap], strict=True):
            yield key | {self.label: calendar[position + 1]}


def is_one_of(keys: pa.Array, values: list[str]) -> np.ndarray:
    """Say for each key of text whether it is one of these values."""
    import pyarrow.compute as pc

    return columns.to_numpy(pc.is_in(keys, columns.to_arrow_strings(values)))


def _skipped_rows_since(start: int, group: GroupBy, tallies: row_times.Tallies) -> int:
    name = row_times.UNDATED + group.label
    if name not in tallies:
        return 0
    is_recent = row_times.times_in(tallies, name) >= start
    return int(tally.numbers_of(tallies[name], "rows")[is_recent].sum())
