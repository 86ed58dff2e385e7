"""Refusing, before any work is done, options and columns that cannot give a result."""

import collections
import functools
import itertools
import logging
import os.path
import time
from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa

from tokmill.base.errors import DataError, UsageError, nearest_names, some_of
from tokmill.inputs import column_types
from tokmill.inputs.batch import PLACE_COLUMNS
from tokmill.inputs.cells.arrow import field_names, find_field
from tokmill.inputs.files import InputFile, partitions_of
from tokmill.inputs.format import Layout
from tokmill.inputs.reading import Reading
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.grouping import can_group
from tokmill.runner.job import Job
from tokmill.runner.measuring import OWN_COLUMNS
from tokmill.runner.metrics import Metrics
from tokmill.runner.required_columns import RequiredColumn
from tokmill.runner.selection import Selection, conditions_of
from tokmill.runner.totals import budgets

_log = logging.getLogger(__name__)
_SECONDS_OF_SILENCE = 2
_LISTED_COLUMNS = 40
_BLOCKS_PEEKED = 32  # of a stream, which holds them in memory until it is read


def check_options(job: Job, *, returns_rows: bool = False) -> None:
    """Refuse what cannot work whatever the inputs are. This reads none of them."""
    options = job.options
    preflight = job.preflight()
    needs_out = preflight.is_for_files or (preflight.is_for_rows and not returns_rows)
    if needs_out and not options.out:
        raise UsageError(f"{job.name} needs a folder to write to. Give one with --out.")
    if options.keep and not (options.out or returns_rows):
        _log.warning("--keep does nothing without --out, where the rows are stored.")
    if preflight.metrics:
        check_against_metrics(job, preflight.metrics)
    is_folder = os.path.isdir  # which, unlike Path's own, raises for no name
    if (csv := options.csv) and (
        is_folder(csv) or not (is_folder(csv.parent) or csv.parent == options.out)
    ):
        raise UsageError(f"--csv {csv}: name a file in a folder that exists.")
    Selection(job, preflight.metrics or Metrics([]))


def check_against_metrics(job: Job, metrics: Metrics) -> None:
    """Refuse the options that do not fit the job's metrics."""
    options = job.options
    taken = {name.lower() for name in OWN_COLUMNS}  # DuckDB and Spark ignore letter case
    taken |= {options.stored_name(name) for name in metrics.row_schema.names}
    for name in options.keep:
        if name.lower() in taken:
            raise UsageError(f"--keep {name} clashes with a column of the output. Leave it out.")
        taken.add(name.lower())
    budgets.check_metrics(options, metrics)
    if options.sample and metrics.reduced:
        raise UsageError(f"{job.name} needs every row, and cannot take --sample. Try --head.")


def _named_columns(bound: BoundJob) -> list[RequiredColumn]:
    """Those that some file must have."""
    options = bound.options
    named = [(name, "--keep") for name in options.keep]
    named += [(name, "--unique-by") for name in options.unique_by]
    named += [(group.column, "--group-by") for group in bound.input_groups()]
    named += [
        (condition.column, "--time-column" if condition.is_time else flag)
        for flag, condition in conditions_of(bound.job, bound.metrics)
        if condition.column not in bound.metrics.groupable
    ]
    others = (RequiredColumn((n,), bool, "", flag) for n, flag in named if n not in PLACE_COLUMNS)
    return [*bound.spec.required_columns, *others]


def check_columns_exist(bound: BoundJob, layouts: Iterable[tuple[InputFile, Layout]]) -> None:
    """A column that no file has is a mistake in the command. Stops as soon as all are found."""
    wanted, seen = _named_columns(bound), dict[str, None]()
    has_data, deadline = False, time.monotonic() + _SECONDS_OF_SILENCE
    for file, layout in layouts:
        partitions = list(partitions_of(file.location))
        wanted = [need for need in wanted if need.choices[0][0] not in partitions]
        for list_names, has in _columns_of(file, layout):
            if not (wanted := [need for need in wanted if not any(need.found(has, partitions))]):
                return
            if len(seen) < _LISTED_COLUMNS or not has_data:
                has_data |= bool(listed := list_names())
                seen |= dict.fromkeys([*listed, *partitions])
            if time.monotonic() > deadline:
                deadline = float("inf")
                _log.warning("%s Still looking.", _not_found(wanted[0], seen))
    if has_data:
        raise UsageError(_not_found(wanted[0], seen))


def _columns_of(
    file: InputFile, layout: Layout
) -> Iterator[tuple[Callable[[], list[str]], Callable[[str], bool]]]:
    """A list of columns, and a test for any column: once for a schema, or else for each batch."""
    if (schema := layout.schema) is not None:
        yield lambda: field_names(schema), lambda name: bool(find_field(schema, name))
        return
    blocks = Reading(file, layout.shards[0], (), is_peek=True)
    for block in itertools.islice(blocks, _BLOCKS_PEEKED if file.is_stream else None):
        batch = block.decode()
        yield functools.partial(batch.names, nested=True), batch.has


def _not_found(need: RequiredColumn, seen: Iterable[str]) -> str:
    names, option = need.choices[0], need.option
    by_lower_case = {name.lower(): name for name in seen}
    if names[0].rpartition(":")[0].lower() in by_lower_case:
        return f"there is no column {names[0]}. Group a time by COL:hour, :day, :week or :month."
    near = nearest_names(names[0].lower(), by_lower_case)
    return (
        f"there is no column {need.spelt}. The columns are: "
        f"{some_of(seen, _LISTED_COLUMNS)}. Name one with {option}"
        + (f", such as {by_lower_case[near[0]]}." if near else ".")
    )


def declared_schema(bound: BoundJob, file: InputFile, layout: Layout) -> pa.Schema:
    """The types that a file states for the columns that reach the output, once they are checked."""
    if (schema := layout.schema) is None:
        return pa.schema([])

    def type_of(name: str) -> pa.DataType | None:
        path = find_field(schema, name)
        if path and collections.Counter(schema.names)[path[0].name] > 1:
            raise DataError(f"{file.location}: has two columns named {path[0].name}.")
        return column_types.plain_type(path[-1].type) if path else None

    for need in bound.spec.required_columns:
        names = need.found(lambda name: find_field(schema, name), partitions_of(file.location))
        found = {name: type_of(name) for name in names}
        if not found:
            raise DataError(
                f"{file.location}: has no column {need.spelt}, which other files "
                f"have. Its columns are: {some_of(field_names(schema), _LISTED_COLUMNS)}."
            )
        if not any(isinstance(k, pa.JsonType) or need.accepts(k) for k in found.values()):
            name, kind = next(iter(found.items()))
            raise UsageError(
                f"{file.location}: the column {name} is {kind}, not {need.description}. "
                f"Name another with {need.option}."
            )
    for group in bound.input_groups():
        if (kind := type_of(group.column)) is not None and not can_group(group, kind):
            raise UsageError(f"{file.location}: cannot group by {group.label}: it is {kind}.")
        if group.period and _is_pandas_period(find_field(schema, group.column)):
            raise UsageError(
                f"{file.location}: {group.column} is a pandas Period, which is stored as a count "
                "and not as a time. Save it with `to_timestamp()`."
            )
    as_stored = [
        *bound.options.keep,
        *(group.column for group in bound.input_groups() if not group.period),
    ]
    kinds = {name: type_of(name) for name in sorted(as_stored)}
    return pa.schema([(name, kind) for name, kind in kinds.items() if kind is not None])


def _is_pandas_period(path: list[pa.Field] | None) -> bool:
    return bool(path and (path[-1].metadata or {}).get(b"ARROW:extension:name") == b"pandas.period")
