"""A run can have millions of groups, so they stay in Arrow until one is asked for."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar, overload

import numpy as np
import pyarrow as pa
from msgspec import UNSET, UnsetType

from tokmill.runner.totals import tally
from tokmill.runner.totals.summary import Group, GroupT, TotalsT
from tokmill.runner.totals.tally import ROW_COUNTS

OtherGroupT = TypeVar("OtherGroupT", bound=Group[Any])


class MainTotal(NamedTuple):
    """Each group's share is taken of this total."""

    metric: str
    whole: Any  # its sum over all groups


class LazyGroups(Sequence[GroupT]):
    """These groups are made afresh each time they are read, so a change to one is lost."""

    def __init__(
        self,
        table: pa.Table,
        main_total: MainTotal | None,
        groups_of: Callable[[pa.Table], Iterator[GroupT]],
    ) -> None:
        """`table` is a tally with a row for each group, and `groups_of` reads a slice of it."""
        self._table = table
        self._main_total = main_total
        self._groups_of = groups_of

    def map(self, convert: Callable[[GroupT], OtherGroupT]) -> "LazyGroups[OtherGroupT]":
        """Return groups that go through this function when they are read, to gain figures."""

        def converted_groups_of(rows: pa.Table) -> Iterator[OtherGroupT]:
            return map(convert, self._groups_of(rows))

        return LazyGroups(self._table, self._main_total, converted_groups_of)

    def largest(self, most: int) -> list[GroupT]:
        """Return the groups with the most of the main total, without making the others."""
        assert self._main_total, "the job has no main total"
        sizes = tally.numbers_of(self._table, self._main_total.metric)
        order = np.argsort(-sizes, kind="stable")
        return [self[index] for index in order[:most].tolist()]

    def latest(self, periods: Sequence[str], most: int) -> list[GroupT]:
        """Return the groups of the latest periods, largest first, without making the others."""
        import pyarrow.compute as pc

        key_names = tally.key_names(self._table)
        columns_by_label = {name.partition(":")[2]: name for name in key_names}
        sizes = [self._main_total.metric, "rows"] if self._main_total else ["rows"]
        names = [*(columns_by_label[period] for period in periods), *sizes]
        # Arrow would read a dot in a name as a path, so the columns get plain names.
        plain_names = [f"by_{number}" for number in range(len(names))]
        deciding = self._table.select(names).rename_columns(plain_names)
        order = pc.sort_indices(deciding, [(name, "descending") for name in plain_names])
        return list(self._read(self._table.take(order[:most])))

    def __len__(self) -> int:
        return len(self._table)

    def __iter__(self) -> Iterator[GroupT]:
        return self._read(self._table)

    @overload
    def __getitem__(self, index: int) -> GroupT: ...
    @overload
    def __getitem__(self, index: slice) -> list[GroupT]: ...
    def __getitem__(self, index: int | slice) -> GroupT | list[GroupT]:
        if isinstance(index, slice):
            return list(self._read(self._table[index]))
        row = range(len(self))[index]  # this takes a negative index, and raises IndexError
        return next(self._read(self._table.slice(row, 1)))

    def _read(self, table: pa.Table) -> Iterator[GroupT]:
        for first in range(0, len(table), tally.ROWS_AT_ONCE):
            yield from self._groups_of(table.slice(first, tally.ROWS_AT_ONCE))


def groups_of_tally(
    table: pa.Table, main_total: MainTotal | None, make_totals: Callable[..., TotalsT]
) -> LazyGroups[Group[TotalsT]]:
    """Return a group for each row of a tally. `make_totals` gets its sums as keywords."""
    key_names = tally.key_names(table)
    total_names = [name for name in tally.sum_names(table) if name not in ROW_COUNTS]

    def groups_of(rows: pa.Table) -> Iterator[Group[TotalsT]]:
        keys = tally.dicts_of(rows, key_names)
        sums = tally.dicts_of(rows, total_names)
        row_counts = [rows[name].to_pylist() for name in ROW_COUNTS]
        cells = zip(keys, sums, _shares(sums, main_total), *row_counts, strict=True)
        for key, group_sums, share, all_rows, null_rows, rejected_rows, duplicate_rows in cells:
            yield Group(
                key=key,
                rows=all_rows,
                null_rows=null_rows,
                rejected_rows=rejected_rows,
                duplicate_rows=duplicate_rows,
                totals=make_totals(**group_sums),
                share=share,
            )

    return LazyGroups(table, main_total, groups_of)


def _shares(
    sums: Sequence[dict[str, Any]], main_total: MainTotal | None
) -> Sequence[float | UnsetType | None]:
    if not main_total:
        return [UNSET] * len(sums)
    metric, whole = main_total
    if not whole:
        return [None] * len(sums)
    return [float(group_sums[metric] / whole) for group_sums in sums]


def with_largest_share(groups: Sequence[GroupT], most: int) -> list[GroupT]:
    """Return the groups with the most of the main total, largest first. Ties keep key order."""
    if isinstance(groups, LazyGroups):
        return groups.largest(most)
    return heapq.nlargest(most, groups, key=lambda group: group.share or 0)
