"""The five jobs that read calls tell the runner the same things about them."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import pyarrow as pa

from tokmill.calls.reader import CallReader
from tokmill.runner.metrics import Metric
from tokmill.runner.required_columns import RequiredColumn
from tokmill.tasks.call_guesses import guess_for_calls
from tokmill.traffic.common_fields import COMMON_FIELDS

COMMON_METRICS = tuple(Metric(name, pa.string(), groupable=True) for name in COMMON_FIELDS)


def is_any_type(_: pa.DataType) -> bool:
    return True


def required_calls(
    names: Sequence[str | tuple[str, ...]],
    description: str,
    option: str = "--column",
    accepts: Callable[[pa.DataType], bool] = is_any_type,
) -> RequiredColumn:
    """Require a column of calls, under one of these names."""
    return RequiredColumn(names, accepts, description, option, guess_for_calls)


def columns_of_calls(reader: CallReader) -> tuple[str, ...]:
    """Return the columns to read, where a file has them."""
    return (*reader.columns, *COMMON_FIELDS)


def mapped_columns(paths: Mapping[str, str]) -> Iterator[RequiredColumn]:
    """Require the columns that --map names, so that a mistyped one is not taken for nulls."""
    for field, path in paths.items():
        yield RequiredColumn((path,), is_any_type, field, "--map")
