"""Tables that a Python caller holds. They are read a slice at a time, and never copied whole."""

import collections
import functools
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from tokmill.base.errors import UsageError, first_line
from tokmill.inputs.cutting.slices import Slice, slice_blocks, wanted
from tokmill.inputs.files import InputFile
from tokmill.inputs.format import Block, Format, Layout, Shard
from tokmill.inputs.open_file import OpenFile

_SLICE_ROWS = 4096  # of a table whose size in Arrow is not known until it is converted

Slicer = Callable[[Sequence[str]], Iterable[Slice]]  # gives at least the columns that are named


class _Table:
    def __init__(self, schema: pa.Schema | None, slices: Slicer) -> None:
        self.schema, self._slices = schema, slices

    def open(self, *, is_peek: bool) -> Slicer:
        return self._slices


class _OneShot:
    def __init__(self, reader: pa.RecordBatchReader) -> None:
        self.schema, self._reader = reader.schema, reader
        self._peeked = collections.deque[pa.RecordBatch]()

    def open(self, *, is_peek: bool) -> Slicer:
        return lambda _: self._peek() if is_peek else self._take()

    def _peek(self) -> Iterator[pa.RecordBatch]:
        yield from list(self._peeked)
        for rows in self._reader:
            self._peeked.append(rows)
            yield rows

    def _take(self) -> Iterator[pa.RecordBatch]:
        while self._peeked:
            yield self._peeked.popleft()
        yield from self._reader


class InMemory(Format):
    def layout(self, file: InputFile, *, one_shard: bool) -> Layout:
        assert isinstance(file.stream, _Table | _OneShot)
        return Layout(file.stream.schema, [Shard(0, 0)])

    def blocks(self, opened: OpenFile, shard: Shard, columns: Sequence[str]) -> Iterator[Block]:
        return slice_blocks(opened.handle(columns), shard, columns)


def as_files(tables: Sequence[Any]) -> list[InputFile]:
    """They are named `table`, `table-2` and so on, and the splits of a dataset by their names."""
    files = []
    for number, given in enumerate(tables, 1):
        suffix = f"-{number:0{len(str(len(tables)))}}" if len(tables) > 1 else ""
        is_split = _is_a(given, "datasets", "DatasetDict", "IterableDatasetDict")
        for name, table in given.items() if is_split else [("table", given)]:
            place = f"<{name}{suffix}>", f"{name}{suffix}"
            files.append(InputFile(None, "", *place, 0, "", InMemory(), stream=_source(table)))
    return files


def _is_a(value: Any, module: str, *kinds: str) -> bool:
    """Without importing the library, which whoever made such a value has done."""
    found = sys.modules.get(module)
    return bool(found) and isinstance(value, tuple(getattr(found, kind) for kind in kinds))


def _source(table: Any) -> _Table | _OneShot:
    if _is_a(table, "datasets", "Dataset", "IterableDataset"):
        return _Table(None, functools.partial(_dataset_slices, table))
    if _is_a(table, "pandas", "DataFrame"):
        return _Table(None, functools.partial(_pandas_slices, table))
    if _is_a(table, "polars", "DataFrame", "LazyFrame"):
        schema = table.lazy().clear().collect().to_arrow().schema
        return _Table(schema, functools.partial(_polars_slices, table))
    if not hasattr(table, "__arrow_c_stream__"):
        raise UsageError(
            f"cannot read a {type(table).__name__}. Give a path, a datasets.Dataset, or a table "
            "that has __arrow_c_stream__, as those of pyarrow, pandas, Polars and DuckDB do."
        )
    try:
        return _OneShot(pa.RecordBatchReader.from_stream(table))
    except pa.ArrowException as error:
        raise UsageError(
            f"cannot read a {type(table).__name__} as a table with columns ({first_line(error)})."
        ) from None


def _dataset_slices(dataset: Any, columns: Sequence[str]) -> Iterator[Slice]:
    """Unlike its table, `iter` follows what `select`, `filter` and `shuffle` did."""
    formatting: Mapping[str, Any] = getattr(dataset, "format", {})
    if formatting.get("type") == "custom":  # `with_transform`, whose results are the rows
        for by_column in dataset.iter(_SLICE_ROWS):
            rows = zip(*by_column.values(), strict=True)
            yield [dict(zip(by_column, row, strict=True)) for row in rows]
    elif formatting or dataset.features:
        names = list(dataset.features)
        names = [names[place] for place in wanted(names, columns)] or names[:1]
        for table in dataset.select_columns(names).with_format("arrow").iter(_SLICE_ROWS):
            yield from table.combine_chunks().to_batches()
    else:  # a stream whose rows may each have other keys
        rows = iter(dataset.with_format(None))
        while some := list(itertools.islice(rows, _SLICE_ROWS)):
            yield some


def _pandas_slices(frame: Any, columns: Sequence[str]) -> Iterator[Slice]:
    """An index that has a name is a column too."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    for first in range(0, max(1, len(frame)), _SLICE_ROWS):
        part = frame.iloc[first : first + _SLICE_ROWS]
        part = part.reset_index(levels) if levels else part
        part = part.iloc[:, wanted(part.columns, columns) or [0][: part.shape[1]]]
        try:
            table = pa.Table.from_pandas(part, preserve_index=False, nthreads=1)
        except (pa.ArrowException, OverflowError):  # a column of objects that have no one type
            yield part.astype(object).where(part.notna(), None).to_dict("records")
        else:
            yield from table.combine_chunks().to_batches() or [
                pa.RecordBatch.from_pylist([], table.schema)
            ]


def _polars_slices(frame: Any, columns: Sequence[str]) -> Iterator[Slice]:
    names = frame.collect_schema().names()
    frame = frame.select(sys.modules["polars"].nth(wanted(names, columns) or [0]))
    is_lazy = _is_a(frame, "polars", "LazyFrame")
    for part in frame.collect_batches() if is_lazy else frame.iter_slices(_SLICE_ROWS):
        yield from part.to_arrow().to_batches()
