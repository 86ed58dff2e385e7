"""The five jobs that read calls tell the runner the same things about them."""

from collections.abc import Iterator, Mapping

import pyarrow as pa

from tokmill.calls.reader import CallReader
from tokmill.runner.metrics import Metric
from tokmill.runner.required_columns import RequiredColumn
from tokmill.traffic.common_fields import COMMON_FIELDS

COMMON_METRICS = tuple(Metric(name, pa.string(), groupable=True) for name in COMMON_FIELDS)


def columns_of_calls(reader: CallReader) -> tuple[str, ...]:
    """Return the columns to read, where a file has them."""
    return (*reader.columns, *COMMON_FIELDS)


def mapped_columns(paths: Mapping[str, str]) -> Iterator[RequiredColumn]:
    """Require the columns that --map names, so that a mistyped one is not taken for nulls."""
    for field, path in paths.items():
        yield RequiredColumn((path,), is_any_type, field, "--map")


def is_any_type(_: pa.DataType) -> bool:
    return True
