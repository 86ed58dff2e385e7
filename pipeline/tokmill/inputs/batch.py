"""A batch is some rows of the input as a job sees them, whatever format they came from."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.inputs.cells.arrow import ArrowCells
from tokmill.inputs.cells.base import Cells, Parse, Reject
from tokmill.inputs.cells.json import JsonCells
from tokmill.inputs.cells.json_objects import objects_of
from tokmill.inputs.numbers.search import Numbers, NumberSearch

BATCH_BYTES = 1 << 22
BATCH_ROWS = 1 << 15
MAX_ROW_BYTES = 128 << 20
TOO_LARGE = f"is over the limit of {MAX_ROW_BYTES >> 20} MiB for one row"

# These always come from the file's path, even if the file has a column of the same name.
FILE_COLUMNS = ("_file", "_dir")

_MOST_COLUMNS_WITH_FIELDS = 200  # `names(nested=True)` looks into no more columns than this


@dataclasses.dataclass(eq=False)
class Origin:
    """An origin is the file that some rows are from. The batches of one reading share it."""

    # The columns that come from the file's path: FILE_COLUMNS and the partition keys.
    constants: Mapping[str, str | None] = dataclasses.field(default_factory=dict)
    # This reads the named columns of the whole file, for a row that depends on earlier ones.
    whole_file: Callable[[Sequence[str]], Iterator["Batch"]] = lambda _: iter(())
    is_stream: bool = False  # If so, `whole_file` refuses.
    neighbour: Callable[[str], bytes] = lambda _: b""  # see `InputFile.neighbour`
    # A job may keep here what spares it work on the file's later batches.
    notes: dict[Any, Any] = dataclasses.field(default_factory=dict)
    row_count: int | None = None  # This is set once a reading of the whole file has ended.

    def has_no_rows_but(self, span: slice) -> bool:
        """Say whether the file is known to have only its rows in this span of a batch."""
        return bool(span.stop - span.start == self.row_count)


class _Subset(NamedTuple):
    """A subset says which rows of a larger batch a batch was chosen from."""

    parent: "Batch"
    indices: I64


class Batch:
    """A batch gives columns by name, in the type that the job wants.

    Dots in a name reach into objects and lists. A column that is not there is all null. A cell
    that cannot be had in the wanted type is null, and its row is rejected.

    An *index* counts the rows of the batch from 0. `rows` has their numbers in the file.

    Small files may share a batch: see `joined`. So what a job makes of a row must not depend on
    which columns the other rows have.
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
        self.rejections: dict[int, str] = {}
        self.origins = [Origin()]
        self.origin_codes = np.zeros(len(cells), np.int64)  # by row, and rising
        self.notes: dict[Any, Any] = {}  # A job may keep here what it has found of these rows.
        self._cells = cells
        self._lines = lines
        self._cached_columns: dict[str, Cells | None] = {}
        self._subset: _Subset | None = None
        for index, fault in faults.items():
            self.reject(index, fault)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def constants(self) -> Mapping[str, str | None]:
        """These are the columns from the first file's path. All files have the same partitions."""
        return self.origins[0].constants

    # Batches that are made from others.

    def can_be_joined_to(self, other: "Batch") -> bool:
        """Say whether the rows of both would be read in one batch as they are read apart."""
        return (
            self._cells.can_be_joined_to(other._cells)
            and (self._lines is None) == (other._lines is None)
            and _partitions_in(self.constants) == _partitions_in(other.constants)
        )

    @staticmethod
    def joined(batches: Sequence["Batch"]) -> "Batch":
        """Return the rows of these batches as one. Each has one origin, and can be joined."""
        if len(batches) == 1:
            return batches[0]
        first, *others = (batch._whole_rows() for batch in batches)
        all_lines = [batch._lines for batch in batches if batch._lines is not None]
        lines = np.concatenate(all_lines) if all_lines else None
        joined = Batch(first.followed_by(others), lines=lines)
        joined.rows = np.concatenate([batch.rows for batch in batches])
        code_of: dict[Origin, int] = {}
        codes = [code_of.setdefault(batch.origins[0], len(code_of)) for batch in batches]
        joined.origins = list(code_of)
        joined.origin_codes = np.repeat(codes, list(map(len, batches)))
        first_index = 0
        for batch in batches:
            for index, reason in batch.rejections.items():
                joined.rejections[first_index + index] = reason
            first_index += len(batch)
        return joined

    def by_origin(self) -> Iterator[tuple[Origin, slice]]:
        """Yield each origin with the indices of its rows, of which there may be none."""
        bounds = np.searchsorted(self.origin_codes, np.arange(len(self.origins) + 1)).tolist()
        for code, origin in enumerate(self.origins):
            yield origin, slice(bounds[code], bounds[code + 1])

    def before_choosing(self) -> "tuple[Batch, I64]":
        """Return the batch that these rows were first chosen from, and their indices in it."""
        if not self._subset:
            return self, np.arange(len(self))
        whole, indices = self._subset.parent.before_choosing()
        return whole, indices[self._subset.indices]

    def where(self, is_chosen: np.ndarray) -> "Batch":
        """Return the chosen rows, with their rejections. What they reject is rejected here too."""
        indices = np.flatnonzero(is_chosen)
        chosen = copy.copy(self)
        chosen.rows = self.rows[indices]
        chosen.origin_codes = self.origin_codes[indices]
        chosen.rejections = {}
        chosen.notes = {}
        chosen._lines = None if self._lines is None else self._lines[indices]
        chosen._cached_columns = {}
        chosen._subset = _Subset(self, indices)
        chosen._inherit_rejections(chosen._subset)
        return chosen

    def aside(self) -> "Batch":
        """Return the same rows for a trial: what the trial rejects is not rejected here."""
        trial = copy.copy(self)
        trial.rejections = {}
        trial.notes = {}
        trial._cached_columns = {}
        if self._subset:
            trial._subset = _Subset(self._subset.parent.aside(), self._subset.indices)
        return trial

    def items(self, name: str) -> "tuple[I64, Batch]":
        """Flatten a column of lists into the offsets of each row's items, and a batch of those."""
        offsets, items = self._column(name).items()
        return offsets, Batch(items)

    # Which columns there are.

    def add_column(self, name: str, column: pa.Array) -> None:
        self._cached_columns[name] = ArrowCells(column)

    def names(self, *, nested: bool = False) -> list[str]:
        """Return the file's columns, as far as these rows show. With `nested`, add their fields."""
        top_level = self._whole_rows().names()
        if not nested:
            return top_level
        names = []
        for name in top_level[:_MOST_COLUMNS_WITH_FIELDS]:
            names.append(name)
            names.extend(f"{name}.{field}" for field in self.fields(name))
        return names

    def fields(self, name: str) -> list[str]:
        """Return the fields that any of the column's objects has."""
        return self._column(name).names()

    def has(self, name: str) -> bool:
        """Say whether the file has the column in these rows, even if only as null."""
        return self._stored_column(name) is not None

    def present(self, name: str) -> np.ndarray:
        """Say for each row whether its cell is not null."""
        return self._column(name).present()

    def is_text(self, name: str) -> np.ndarray:
        """Say for each row whether its cell is text."""
        return self._column(name).is_text()

    # A column, in each of the types that a job can ask for.

    def declared(self, name: str) -> pa.Array | None:
        """Return the column if the file declares one type for it, as JSON does not."""
        cells = self._column(name)
        return cells.array if isinstance(cells, ArrowCells) else None

    def column(self, name: str) -> pa.Array:
        """Return the column in its own type. For mixed types, see `column_types.from_json`."""
        return self._column(name).column(self._rejecting(name))

    def text(self, name: str) -> pa.Array:
        """Return the column as text, which may not be valid UTF-8: see `valid_text`."""
        text = self._column(name).text(self._rejecting(name))
        if text.nbytes <= MAX_ROW_BYTES:
            return text
        is_too_large = np.diff(columns.text_rows(text).offsets) > MAX_ROW_BYTES
        return self.without(text, np.flatnonzero(is_too_large).tolist(), f"{name} {TOO_LARGE}")

    def integers(self, name: str, what: str = "a whole number") -> pa.Array:
        """Return the column as int64. A rejection says that the cell is not `what`."""
        return self._column(name).integers(what, self._rejecting(name))

    def counts(self, name: str) -> I64:
        """Return whole numbers from 0 up, or else NO_COUNT or NOT_A_COUNT. No row is rejected."""
        return self._column(name).counts()

    def numbers(self, name: str) -> pa.Array:
        """Return the column as float64, with null for NaN."""
        return self._column(name).numbers(self._rejecting(name))

    def integer_lists(self, name: str, what: str = "whole numbers") -> pa.Array:
        return self._column(name).lists(np.int64, what, self._rejecting(name))

    def number_lists(self, name: str) -> pa.Array:
        return self._column(name).lists(np.float64, "numbers", self._rejecting(name))

    def values(self, name: str) -> list[Any]:
        """Return the column as Python objects. A null field of an Arrow struct is left out."""
        return self._column(name).values(self._rejecting(name))

    def by_row(
        self, name: str, only: np.ndarray | bool = True, parse: Parse | None = None
    ) -> dict[int, Any]:
        """Return the values that are not null, by index, in the rows that `only` marks.

        No other value is built. If the cells are JSON and `parse` is given, it builds them.
        """
        is_wanted = self.present(name) & only
        if not is_wanted.any():
            return {}
        wanted = self.where(is_wanted)
        cells = wanted._column(name)
        reject = wanted._rejecting(name)
        values = cells.parsed_by(parse, reject) if parse else cells.values(reject)
        pairs = zip(np.flatnonzero(is_wanted).tolist(), values, strict=True)
        return {index: value for index, value in pairs if value is not None}

    def objects(
        self, names: Mapping[str, str], only: np.ndarray, parsers: Mapping[str, Parse] = {}
    ) -> dict[int, dict[str, Any]]:
        """Do as `by_row` does for several columns, and gather the values of each row.

        `names` has the column of each key. A row in which all are null is left out.
        """
        if parsers.keys().isdisjoint(names):
            named_cells = {key: self._column(name) for key, name in names.items()}
            indices = np.flatnonzero(only)
            if objects := objects_of(named_cells, indices):
                pairs = zip(indices.tolist(), objects, strict=True)
                return {index: row for index, row in pairs if row}
        rows: dict[int, dict[str, Any]] = {}
        for key, name in names.items():
            for index, value in self.by_row(name, only, parsers.get(key)).items():
                rows.setdefault(index, {})[key] = value
        return rows

    def records(self) -> list[dict[str, Any]]:
        """Return whole rows, which have at least the columns that the job reads."""
        records = self._whole_rows().values(self._rejecting("a value"))
        return [record or {} for record in records]

    def search(
        self,
        only: np.ndarray,
        is_wanted: Callable[[str], bool],
        is_entered: Callable[[str], bool],
        needless: str | None = None,
    ) -> Numbers:
        """Find numbers at any depth in the rows that `only` marks: see `NumberSearch`."""
        indices = np.flatnonzero(only)
        search = NumberSearch(is_wanted, is_entered, self._rejecting("the row"))
        column = self._stored_column(needless) if needless else None
        needless_cells = column.take(indices) if isinstance(column, JsonCells) else None
        return search.numbers_in(_take(self._whole_rows(), indices), indices, needless_cells)

    # Bad rows.

    def reject(self, index: int, reason: str) -> None:
        """Mark a row as bad. If it is marked several times, the first reason is kept."""
        line = "" if self._lines is None else f"line {self._lines[index]}: "
        self.rejections.setdefault(index, line + reason)
        if self._subset:
            parent, indices = self._subset
            parent.reject(int(indices[index]), reason)

    def valid_text(self, name: str, text: pa.Array) -> pa.Array:
        """Reject the rows in which `text` is not UTF-8, and return it with those made null."""
        return self.without(text, list(columns.rows_not_utf8(text)), f"{name} is not valid UTF-8")

    def without(self, column: pa.Array, bad_rows: list[int], reason: str) -> pa.Array:
        """Reject the rows at these indices, and return the column with those made null."""
        is_kept = np.ones(len(self), bool)
        is_kept[bad_rows] = False
        for index in bad_rows:
            self.reject(index, reason)
        return columns.null_unless(column, is_kept)

    def _rejecting(self, name: str) -> Reject:
        """Return a function that rejects a row for a fault of this column."""
        return lambda index, fault: self.reject(index, f"{name} {fault}")

    def _inherit_rejections(self, subset: _Subset) -> None:
        parent, indices = subset
        if not parent.rejections:
            return
        is_rejected = np.isin(indices, list(parent.rejections))
        for index in np.flatnonzero(is_rejected).tolist():
            self.rejections.setdefault(index, parent.rejections[int(indices[index])])

    # Looking columns up.

    def _whole_rows(self) -> Cells:
        if not self._subset:
            return self._cells
        return _take(self._subset.parent._whole_rows(), self._subset.indices)

    def _stored_column(self, name: str) -> Cells | None:
        """Return a column of the file itself, or None if these rows lack it."""
        if name in self._cached_columns:
            return self._cached_columns[name]
        if not self._subset:
            self._cached_columns[name] = self._cells.reach(name, self.reject)
            return self._cached_columns[name]
        of_parent = self._subset.parent._stored_column(name)
        if of_parent is None:
            return None
        self._cached_columns[name] = _take(of_parent, self._subset.indices)
        # The parent has just rejected the rows whose cells could not be reached into.
        self._inherit_rejections(self._subset)
        return self._cached_columns[name]

    def _column(self, name: str) -> Cells:
        """Return a column of the file, or else one that its path gives, or else nulls."""
        if name in FILE_COLUMNS and len(self.origins) > 1:
            texts = [origin.constants[name] or "" for origin in self.origins]
            return ArrowCells(columns.to_arrow_strings(texts)).take(self.origin_codes)
        constant = self.constants.get(name)
        stored = None if name in FILE_COLUMNS else self._stored_column(name)
        if stored is not None:
            return stored if constant is None else stored.or_else(constant)
        if constant is None:
            return ArrowCells(pa.nulls(len(self)))
        return ArrowCells(columns.repeated(constant, len(self)))


def _partitions_in(constants: Mapping[str, str | None]) -> dict[str, str | None]:
    return {name: value for name, value in constants.items() if name not in FILE_COLUMNS}


def _take(cells: Cells, indices: I64) -> Cells:
    """Return the cells at these rising indices, with no copy if that is all of them."""
    return cells if len(indices) == len(cells) else cells.take(indices)
