"""Some rows of the input as a job sees them, whatever format they came from."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.inputs.cells.arrow import ArrowCells
from tokmill.inputs.cells.base import Cells, Parse, Reject

BATCH_BYTES = 1 << 22
BATCH_ROWS = 1 << 15
MAX_ROW_BYTES = 128 << 20
TOO_LARGE = f"is over the limit of {MAX_ROW_BYTES >> 20} MiB for one row"

_MOST_NESTED_NAMES = 200
PLACE_COLUMNS = ("_file", "_dir")  # a column of the file cannot stand in for these


class Batch:
    """Columns by name, in the type that the job wants. Dots reach into objects and lists.

    A column that is not there is all null. A cell that cannot be had in the wanted type is null,
    and its row is rejected. An index is a place in the batch; `rows` has the places in the file.
    """

    def __init__(
        self,
        cells: Cells,
        first_row: int = 0,
        lines: I64 | None = None,
        faults: Mapping[int, str] = {},
    ) -> None:
        """`lines` has the line that each row starts on, and `faults` the unreadable rows."""
        self.rows = np.arange(first_row, first_row + len(cells))
        self.constants: Mapping[str, str | None] = {}  # of its place, and the partition keys
        self.rejections: dict[int, str] = {}
        # Reads these columns of all the rows of its file, for a row that leans on earlier ones.
        self.whole_file: Callable[[Sequence[str]], Iterator[Batch]] = lambda _: iter(())
        self._cells, self._lines = cells, lines
        self._found: dict[str, Cells | None] = {}
        self._parent: tuple[Batch, I64] | None = None  # for some rows of another batch
        for index, fault in faults.items():
            self.reject(index, fault)

    def __len__(self) -> int:
        return len(self.rows)

    def where(self, is_chosen: np.ndarray) -> "Batch":
        """Some of the rows, with their rejections. What it rejects is rejected here too."""
        indices, some = np.flatnonzero(is_chosen), copy.copy(self)
        some.rows, some._parent, some._found = self.rows[indices], (self, indices), {}
        some._lines = None if self._lines is None else self._lines[indices]
        some.rejections = {}
        some._take_rejections()
        return some

    def aside(self) -> "Batch":
        """The same rows, for a trial: what it rejects is not rejected here."""
        same = copy.copy(self)
        same.rejections, same._found = {}, {}
        same._parent = self._parent and (self._parent[0].aside(), self._parent[1])
        return same

    def items(self, name: str) -> "tuple[I64, Batch]":
        """A column of lists: where each row's items start, and the items as rows of their own."""
        offsets, items = self._column(name).items()
        return offsets, Batch(items)

    def add_column(self, name: str, column: pa.Array) -> None:
        self._found[name] = ArrowCells(column)

    def names(self, *, nested: bool = False) -> list[str]:
        """The file's own columns, as far as these rows show. With `nested`, their fields too."""
        names = []
        for name in self._whole_rows().names()[: _MOST_NESTED_NAMES if nested else None]:
            inner = self._column(name).names() if nested else []
            names += [name, *(f"{name}.{field}" for field in inner)]
        return names

    def has(self, name: str) -> bool:
        """Whether the file has the column in these rows, if only as null."""
        return self._find(name) is not None

    def present(self, name: str) -> np.ndarray:
        """For each row, whether the column is not null."""
        return self._column(name).present()

    def is_text(self, name: str) -> np.ndarray:
        return self._column(name).is_text()

    def declared(self, name: str) -> pa.Array | None:
        """The column, if the file declares one type for it."""
        return getattr(self._column(name), "array", None)

    def column(self, name: str) -> pa.Array:
        """In the type that it has. Where each row has its own, see `column_types.from_json`."""
        return self._column(name).column(self._rejecting(name))

    def text(self, name: str) -> pa.Array:
        """It may not be valid UTF-8."""
        text = self._column(name).text(self._rejecting(name))
        if text.nbytes <= MAX_ROW_BYTES:
            return text
        is_too_large = np.diff(columns.text_rows(text).offsets) > MAX_ROW_BYTES
        return self.without(text, np.flatnonzero(is_too_large).tolist(), f"{name} {TOO_LARGE}")

    def integers(self, name: str, what: str = "a whole number") -> pa.Array:
        return self._column(name).integers(what, self._rejecting(name))

    def counts(self, name: str) -> I64:
        """Whole numbers from 0 up, and NO_COUNT or NOT_A_COUNT. It rejects nothing."""
        return self._column(name).counts()

    def fields(self, name: str) -> list[str]:
        """Those that any of the column's objects has."""
        return self._column(name).names()

    def numbers(self, name: str) -> pa.Array:
        """As float64. NaN is null."""
        return self._column(name).numbers(self._rejecting(name))

    def integer_lists(self, name: str, what: str = "whole numbers") -> pa.Array:
        return self._column(name).lists(np.int64, what, self._rejecting(name))

    def number_lists(self, name: str) -> pa.Array:
        return self._column(name).lists(np.float64, "numbers", self._rejecting(name))

    def values(self, name: str) -> list[Any]:
        """As Python objects. A null field of an Arrow struct is left out."""
        return self._column(name).values(self._rejecting(name))

    def by_row(
        self, name: str, only: np.ndarray | bool = True, parse: Parse | None = None
    ) -> dict[int, Any]:
        """By index, the values that are not null. Only those are built: from JSON, by `parse`."""
        if not (is_wanted := self.present(name) & only).any():
            return {}
        some = self.where(is_wanted)
        cells, reject = some._column(name), some._rejecting(name)
        values = cells.parsed_by(parse, reject) if parse else cells.values(reject)
        pairs = zip(np.flatnonzero(is_wanted).tolist(), values, strict=True)
        return {index: value for index, value in pairs if value is not None}

    def records(self) -> list[dict[str, Any]]:
        """Whole rows, with at least the columns that the job reads."""
        return [record or {} for record in self._whole_rows().values(self._rejecting("a value"))]

    def reject(self, index: int, reason: str) -> None:
        """Mark a row as bad. The first reason given stands."""
        line = "" if self._lines is None else f"line {self._lines[index]}: "
        self.rejections.setdefault(index, line + reason)
        if self._parent:
            parent, indices = self._parent
            parent.reject(int(indices[index]), reason)

    def valid_text(self, name: str, text: pa.Array) -> pa.Array:
        return self.without(text, list(columns.rows_not_utf8(text)), f"{name} is not valid UTF-8")

    def without(self, column: pa.Array, bad_rows: list[int], reason: str) -> pa.Array:
        """Reject those rows, and make them null."""
        is_kept = np.ones(len(self), bool)
        is_kept[bad_rows] = False
        for index in bad_rows:
            self.reject(index, reason)
        return columns.null_unless(column, is_kept)

    def _rejecting(self, name: str) -> Reject:
        return lambda index, fault: self.reject(index, f"{name} {fault}")

    def _take_rejections(self) -> None:
        assert self._parent
        parent, indices = self._parent
        if parent.rejections:
            for index in np.flatnonzero(np.isin(indices, list(parent.rejections))).tolist():
                self.rejections.setdefault(index, parent.rejections[int(indices[index])])

    def _whole_rows(self) -> Cells:
        return self._chosen(self._parent[0]._whole_rows()) if self._parent else self._cells

    def _chosen(self, cells: Cells) -> Cells:
        assert self._parent
        return cells if len(cells) == len(self) else cells.take(self._parent[1])

    def _find(self, name: str) -> Cells | None:
        if name not in self._found:
            if not self._parent:
                self._found[name] = self._cells.reach(name, self.reject)
            elif (whole := self._parent[0]._find(name)) is not None:
                self._found[name] = self._chosen(whole)
                self._take_rejections()  # of cells that could not be reached into
        return self._found.get(name)

    def _column(self, name: str) -> Cells:
        """Of the file, or else of its path."""
        constant = self.constants.get(name)
        if name not in PLACE_COLUMNS and (stored := self._find(name)) is not None:
            return stored if constant is None else stored.or_else(constant)
        if constant is None:
            return ArrowCells(pa.nulls(len(self)))
        return ArrowCells(columns.repeated(constant, len(self)))
