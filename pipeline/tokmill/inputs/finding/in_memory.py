"""This module reads the tables that a Python caller holds, a slice at a time and never whole."""

import collections
import functools
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from tokmill.base.errors import UsageError, first_line
from tokmill.inputs.cutting.slices import Slice, slice_blocks
from tokmill.inputs.files import InputFile
from tokmill.inputs.format import Block, Format, Layout, Shard, wanted_indices
from tokmill.inputs.open_file import OpenFile

_SLICE_ROWS = 4096  # for a table whose size in Arrow is not known until it is converted

# A slicer gives a table's slices, which have at least the columns that it is asked for.
Slicer = Callable[[Sequence[str]], Iterable[Slice]]


class _RereadableTable:
    """This table can be read any number of times, so a peek is like any other reading."""

    def __init__(self, schema: pa.Schema | None, slicer: Slicer) -> None:
        self.schema = schema
        self._slicer = slicer

    def open(self, *, is_peek: bool) -> Slicer:
        return self._slicer


class _StreamedTable:
    """This table can be read only once, so the slices that a peek takes are kept."""

    def __init__(self, reader: pa.RecordBatchReader) -> None:
        self.schema = reader.schema
        self._reader = reader
        self._peeked: collections.deque[pa.RecordBatch] = collections.deque()

    def open(self, *, is_peek: bool) -> Slicer:
        return self._peek if is_peek else self._take

    def _peek(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        yield from list(self._peeked)
        for rows in self._reader:
            self._peeked.append(rows)
            yield rows

    def _take(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        while self._peeked:
            yield self._peeked.popleft()
        yield from self._reader


class InMemory(Format):
    """The handle of a file in this format is a `Slicer`."""

    def layout(self, file: InputFile, *, one_shard: bool) -> Layout:
        assert isinstance(file.stream, _RereadableTable | _StreamedTable)
        return Layout(file.stream.schema, [Shard(0, 0)])

    def blocks(self, opened: OpenFile, shard: Shard, columns: Sequence[str]) -> Iterator[Block]:
        slicer: Slicer = opened.handle
        return slice_blocks(slicer(columns), shard, columns)


def as_files(tables: Sequence[Any]) -> list[InputFile]:
    """Make an input of each table, or of each split of a dataset.

    A table is named `table`, and a split by its own name. Where several tables are given, each
    name gets the table's number, as in `table-2`.
    """
    digits = len(str(len(tables)))  # numbers are padded, so that the names sort in order
    files = []
    for number, given in enumerate(tables, 1):
        suffix = f"-{number:0{digits}}" if len(tables) > 1 else ""
        has_splits = _is_a(given, "datasets", "DatasetDict", "IterableDatasetDict")
        by_name = given if has_splits else {"table": given}
        for name, table in by_name.items():
            files.append(InputFile.of_stream(f"{name}{suffix}", InMemory(), _source(table)))
    return files


def _is_a(value: Any, library: str, *class_names: str) -> bool:
    """Do as `isinstance` does, but import nothing: whoever made such a value has done that."""
    module = sys.modules.get(library)
    if module is None:
        return False
    return isinstance(value, tuple(getattr(module, name) for name in class_names))


def _source(table: Any) -> _RereadableTable | _StreamedTable:
    if _is_a(table, "datasets", "Dataset", "IterableDataset"):
        return _RereadableTable(None, functools.partial(_dataset_slices, table))
    if _is_a(table, "pandas", "DataFrame"):
        return _RereadableTable(None, functools.partial(_pandas_slices, table))
    if _is_a(table, "polars", "DataFrame", "LazyFrame"):
        schema = table.lazy().clear().collect().to_arrow().schema
        return _RereadableTable(schema, functools.partial(_polars_slices, table))
    if not hasattr(table, "__arrow_c_stream__"):
        raise UsageError(
            f"cannot read a {type(table).__name__}. Give a path, a datasets.Dataset, or a table "
            "that has __arrow_c_stream__, as those of pyarrow, pandas, Polars and DuckDB do."
        )
    try:
        return _StreamedTable(pa.RecordBatchReader.from_stream(table))
    except pa.ArrowException as error:
        raise UsageError(
            f"cannot read a {type(table).__name__} as a table with columns ({first_line(error)})."
        ) from None


def _indices_to_read(names: Sequence[Any], columns: Sequence[str]) -> list[int]:
    """Choose the wanted columns, or else the first, since a table with none has no rows."""
    indices = wanted_indices(names, columns)
    if not indices and len(names):
        return [0]
    return indices


def _dataset_slices(dataset: Any, columns: Sequence[str]) -> Iterator[Slice]:
    """Read through `iter`, which follows `select`, `filter` and `shuffle` as the table does not."""
    formatting: Mapping[str, Any] = getattr(dataset, "format", {})
    if formatting.get("type") == "custom":  # `with_transform`, whose results are the rows
        for by_column in dataset.iter(_SLICE_ROWS):
            rows = zip(*by_column.values(), strict=True)
            yield [dict(zip(by_column, row, strict=True)) for row in rows]
    elif formatting or dataset.features:
        names = list(dataset.features)
        chosen = [names[index] for index in _indices_to_read(names, columns)]
        for table in dataset.select_columns(chosen).with_format("arrow").iter(_SLICE_ROWS):
            yield from table.combine_chunks().to_batches()
    else:  # a stream whose rows may each have other keys
        rows = iter(dataset.with_format(None))
        while records := list(itertools.islice(rows, _SLICE_ROWS)):
            yield records


def _pandas_slices(frame: Any, columns: Sequence[str]) -> Iterator[Slice]:
    """Read a DataFrame. An index that has a name is a column too."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    # An empty frame gives a slice too, which has the types of the columns.
    for start in range(0, max(1, len(frame)), _SLICE_ROWS):
        part = frame.iloc[start : start + _SLICE_ROWS]
        if levels:
            part = part.reset_index(levels)
        part = part.iloc[:, _indices_to_read(part.columns, columns)]
        try:
            table = pa.Table.from_pandas(part, preserve_index=False, nthreads=1)
        except (pa.ArrowException, OverflowError):  # a column of objects that have no one type
            yield part.astype(object).where(part.notna(), None).to_dict("records")
            continue
        if len(table):
            yield from table.combine_chunks().to_batches()
        else:
            yield pa.RecordBatch.from_pylist([], table.schema)


def _polars_slices(frame: Any, columns: Sequence[str]) -> Iterator[Slice]:
    polars = sys.modules["polars"]
    indices = wanted_indices(frame.collect_schema().names(), columns)
    frame = frame.select(polars.nth(indices or [0]))  # a table with no column has no rows
    if isinstance(frame, polars.LazyFrame):
        parts = frame.collect_batches()
    else:
        parts = frame.iter_slices(_SLICE_ROWS)
    for part in parts:
        yield from part.to_arrow().to_batches()
