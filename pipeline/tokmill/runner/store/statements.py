"""A bundle's statement says how its rows were added up, and what it stores to do that again."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import msgspec

from tokmill.runner.option_values import GroupBy


class GroupedColumn(NamedTuple):
    """This is an input column that `rows/` has because its folder is or was grouped by it."""

    name: str  # in `rows/`
    column: str  # in the input
    is_time: bool  # It is stored as a timestamp, and not as the input has it.


class Statement(msgspec.Struct, frozen=True, omit_defaults=True):
    """The manifest stores this as JSON, under these names."""

    group_by: tuple[str, ...]  # the labels, in alphabetical order
    timezone: str
    can_be_restated: bool = False  # It has all that its job needs to measure its rows again.
    is_from_rows: bool = False  # It was restated although it had not, and has lost figures.
    columns: tuple[GroupedColumn, ...] = ()  # that were read when its rows were measured
    timed_by: tuple[str, ...] = ()  # the tallies of times that its budgets asked for
    terms: str | None = None  # as in `Spec`

    @property
    def groups(self) -> list[GroupBy]:
        return list(map(GroupBy.parse, self.group_by))

    def has_groups_of(self, other: "Statement") -> bool:
        return self.group_by == other.group_by and self.timezone == other.timezone

    def answers(self, wanted: "Statement") -> bool:
        """Say whether a bundle with this statement has the tallies that a run wants."""
        has_times = set(wanted.timed_by).issubset(self.timed_by)
        return self.has_groups_of(wanted) and has_times and wanted.terms in (None, self.terms)

    def column_for(self, column: str, *, is_time: bool) -> GroupedColumn | None:
        """Return a stored column that has these values. A time can be read from either kind."""
        fitting = [
            stored
            for stored in self.columns
            if stored.column == column and (is_time or not stored.is_time)
        ]
        return max(fitting, key=lambda stored: stored.is_time, default=None)


def grouped_columns(
    wanted: Iterable[tuple[str, bool]], stored: Iterable[GroupedColumn], taken: Collection[str]
) -> tuple[GroupedColumn, ...]:
    """Return the columns that a folder has stored, and these others, each with a name of its own.

    `wanted` has input columns, each with `is_time`. `taken` has the other columns of `rows/`.
    """
    by_source = {(column.column, column.is_time): column for column in stored}
    # Names are compared in lower case, since DuckDB and Spark ignore letter case.
    names = {name.lower() for name in (*taken, *(column.name for column in by_source.values()))}
    for column, is_time in sorted(set(wanted) - by_source.keys()):
        name = column
        while name.lower() in names:
            name += "_"
        names.add(name.lower())
        by_source[column, is_time] = GroupedColumn(name, column, is_time)
    return tuple(sorted(by_source.values()))
