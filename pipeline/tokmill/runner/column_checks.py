"""This module refuses, before any row is measured, columns that are missing or of a wrong type."""

import collections
import functools
import itertools
import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from tokmill.base.errors import DataError, UsageError, some_of
from tokmill.inputs import column_types
from tokmill.inputs.batch import FILE_COLUMNS
from tokmill.inputs.cells.arrow import field_names, find_field
from tokmill.inputs.files import InputFile, partitions_of
from tokmill.inputs.format import Layout
from tokmill.inputs.reading import Reading
from tokmill.runner import column_guesses
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.command_line import command_line
from tokmill.runner.grouping import can_group
from tokmill.runner.option_values import GroupBy
from tokmill.runner.options import RunOptions
from tokmill.runner.required_columns import RequiredColumn
from tokmill.runner.selection import conditions_of

_log = logging.getLogger(__name__)
_SECONDS_OF_SILENCE = 2  # after which a search for a column says that it is still looking
_LISTED_COLUMNS = 40
_BLOCKS_PEEKED = 32  # of a stream, which holds them in memory until it is read


class _Glimpse(NamedTuple):
    """A glimpse shows a file's columns: all of them from a schema, or else those of one batch."""

    list_names: Callable[[], list[str]]
    has: Callable[[str], object]


def check_columns_exist(bound: BoundJob, layouts: Iterable[tuple[InputFile, Layout]]) -> None:
    """Refuse a column that no file has, which is a mistake in the command.

    This stops reading as soon as all columns are found.
    """
    missing = [*bound.spec.required_columns, *_named_by_options(bound)]
    seen: dict[str, None] = {}  # the names to list, in the order in which they were met
    first_with_data: tuple[InputFile, Layout] | None = None
    time_to_warn = time.monotonic() + _SECONDS_OF_SILENCE
    for file, layout in layouts:
        partitions = list(partitions_of(file.location))
        missing = [column for column in missing if column.usual_name not in partitions]
        for glimpse in _glimpses(file, layout):
            missing = [
                column for column in missing if not any(column.found(glimpse.has, partitions))
            ]
            if not missing:
                return
            if len(seen) < _LISTED_COLUMNS or not first_with_data:
                names = glimpse.list_names()
                if names and not first_with_data:
                    first_with_data = file, layout
                seen |= dict.fromkeys([*names, *partitions])
            if time.monotonic() > time_to_warn:
                time_to_warn = math.inf
                _log.warning("%s Still looking.", _not_found(missing[0], list(seen)))
    if first_with_data:
        command = _corrected_command(bound.options, missing, list(seen), *first_with_data)
        advice = f" Try: {command}" if command else ""
        raise UsageError(_not_found(missing[0], list(seen)) + advice)


def _named_by_options(bound: BoundJob) -> list[RequiredColumn]:
    """Return the columns that the runner's own options name, which may be of any type."""
    options = bound.options
    named = [(name, "--keep") for name in options.keep]
    named += [(name, "--unique-by") for name in options.unique_by]
    named += [(group.column, "--group-by") for group in bound.input_groups()]
    if column := bound.column_stored_apart:
        named.append((column.group.column, column.flag))
    for flag, condition in conditions_of(options, bound.metrics):
        if condition.column not in bound.metrics.groupable:
            named.append((condition.column, "--time-column" if condition.is_time else flag))
    return [
        RequiredColumn((name,), lambda _: True, "", flag)
        for name, flag in named
        if name not in FILE_COLUMNS
    ]


def _glimpses(file: InputFile, layout: Layout) -> Iterator[_Glimpse]:
    schema = layout.schema
    if schema is not None:
        yield _Glimpse(lambda: field_names(schema), functools.partial(find_field, schema))
        return
    blocks = Reading(file, layout.shards[0], (), is_peek=True)
    for block in itertools.islice(blocks, _BLOCKS_PEEKED if file.is_stream else None):
        batch = block.decode()
        yield _Glimpse(functools.partial(batch.names, nested=True), batch.has)


def _not_found(column: RequiredColumn, seen: Sequence[str]) -> str:
    """Say what was expected, what was found, and which option mends that."""
    if _has_unknown_period(column, seen):
        return (
            f"there is no column {column.usual_name}. "
            "Group a time by COL:hour, :day, :week or :month."
        )
    expected = f"expected {column.description}, but " if column.description else ""
    nearest = column_guesses.nearest_column(column, seen)
    example = f", such as {nearest}" if nearest else ""
    return (
        f"{expected}there is no column {column.listed_names}. The columns are: "
        f"{some_of(seen, _LISTED_COLUMNS)}. Name one with {column.option}{example}."
    )


def _has_unknown_period(column: RequiredColumn, seen: Sequence[str]) -> bool:
    """Say whether its name is that of another column with a suffix, as in `time:year`."""
    before_colon = column.usual_name.rpartition(":")[0]
    return before_colon.lower() in map(str.lower, seen)


def _corrected_command(
    options: RunOptions,
    missing: Sequence[RequiredColumn],
    seen: Sequence[str],
    file: InputFile,
    layout: Layout,
) -> str | None:
    """Return the user's command with a guess for each missing column, if each has a good one."""
    examples = column_guesses.examples_in(file, layout, seen)
    changes: dict[str, Sequence[str]] = {}
    for column in missing:
        if _has_unknown_period(column, seen):
            return None
        guess = column_guesses.guess_changes(column, options, seen, examples)
        if guess is None or not changes.keys().isdisjoint(guess):  # one would undo the other
            return None
        changes |= guess
    return command_line(options, changes)


def declared_schema(bound: BoundJob, file: InputFile, layout: Layout) -> pa.Schema:
    """Check the types that a file states, and return those of its kept and grouped columns."""
    if layout.schema is None:
        return pa.schema([])
    declared = _DeclaredColumns(file, layout.schema)
    for column in bound.spec.required_columns:
        declared.check_required(column)
    groups = bound.input_groups()
    for group in groups:
        declared.check_group(group)
    if bound.spec.reduce_column:
        declared.check_group(bound.spec.reduce_column.group)
    # A column that is grouped by its period reaches the output only as text.
    names = [*bound.options.keep, *(group.column for group in groups if not group.period)]
    types = {name: declared.type_of(name) for name in sorted(names)}
    return pa.schema([(name, kind) for name, kind in types.items() if kind is not None])


class _DeclaredColumns:
    """These are the columns of a file that has a schema."""

    def __init__(self, file: InputFile, schema: pa.Schema) -> None:
        self._location = file.location
        self._schema = schema

    def type_of(self, name: str) -> pa.DataType | None:
        path = find_field(self._schema, name)
        if not path:
            return None
        if collections.Counter(self._schema.names)[path[0].name] > 1:
            raise DataError(f"{self._location}: has two columns named {path[0].name}. Rename one.")
        return column_types.plain_type(path[-1].type)

    def check_required(self, column: RequiredColumn) -> None:
        has = functools.partial(find_field, self._schema)
        names = column.found(has, partitions_of(self._location))
        types = {name: self.type_of(name) for name in names}
        if not types and not column.is_in_every_file:
            return
        if not types:
            listed = some_of(field_names(self._schema), _LISTED_COLUMNS)
            raise DataError(
                f"{self._location}: has no column {column.listed_names}, which other files have. "
                f"Its columns are: {listed}."
            )
        if not any(
            isinstance(kind, pa.JsonType) or column.accepts(kind) for kind in types.values()
        ):
            name, kind = next(iter(types.items()))
            raise UsageError(
                f"{self._location}: the column {name} is {kind}, not {column.description}. "
                f"Name another with {column.option}."
            )

    def check_group(self, group: GroupBy) -> None:
        kind = self.type_of(group.column)
        if kind is not None and not can_group(group, kind):
            expected = "a time" if group.period else "a single value"
            raise UsageError(
                f"{self._location}: cannot group by {group.label}: it is {kind}, not {expected}."
            )
        if group.period and self._is_pandas_period(group.column):
            raise UsageError(
                f"{self._location}: {group.column} is a pandas Period, which is stored as a count "
                "and not as a time. Save it with `to_timestamp()`."
            )

    def _is_pandas_period(self, name: str) -> bool:
        path = find_field(self._schema, name)
        if not (path and path[-1].metadata):
            return False
        return bool(path[-1].metadata.get(b"ARROW:extension:name") == b"pandas.period")
