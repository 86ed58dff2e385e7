"""This module reads an output folder, in memory that does not grow with the number of rows."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Literal

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tokmill.base.errors import DataError, UsageError, first_line
from tokmill.inputs.files import MANIFEST
from tokmill.runner.store.folder import SUMMARY
from tokmill.runner.store.manifest import FORMAT
from tokmill.runner.store.parts import REJECTED, ROWS
from tokmill.runner.totals.summary import Summary, SummaryT

Direction = Literal["ascending", "descending"]
SortKey = tuple[str, Direction]  # a column, and the way to sort by it
StoredRow = dict[str, Any]  # by column name

_INPUT_ORDER: list[SortKey] = [("_file", "ascending"), ("_row", "ascending")]


class _Header(msgspec.Struct):
    """These members of a summary say how to read the rest of it."""

    format: int
    job: str


class SummaryFile:
    """This is the summary.json of a finished run, as it was when it was opened."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._path = folder / SUMMARY
        if not self._path.is_file():
            if (folder / MANIFEST).exists():
                raise DataError(f"the run in {folder} has not finished. Run its job again first.")
            raise UsageError(
                f"{folder} holds no results. Run a job with --out, and name that folder."
            )
        self.content = self._path.read_bytes()
        try:
            header = msgspec.json.decode(self.content, type=_Header)
        except ValueError as error:
            raise self.damaged(first_line(error)) from None
        if header.format > FORMAT:
            raise UsageError(
                f"{folder} has a later format, {header.format}, and this version of tokmill reads "
                f"up to {FORMAT}. Upgrade tokmill to open it."
            )
        self._format = header.format
        self.job = header.job

    def decode(self, summary_class: type[SummaryT]) -> SummaryT:
        """Return the summary in today's form, whichever format it was stored in."""
        try:
            if self._format == 1:
                return msgspec.convert(self._upgraded_from_format_1(summary_class), summary_class)
            return msgspec.json.decode(self.content, type=summary_class)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise self.damaged(first_line(error)) from None

    def _upgraded_from_format_1(self, summary_class: type[Summary]) -> dict[str, Any]:
        stored: dict[str, Any] = json.loads(self.content)
        try:
            summary_class.upgrade_format_1(stored)
        except KeyError as error:
            raise self.damaged(f"it lacks the key {error}") from None
        except (TypeError, AttributeError):
            raise self.damaged("a value has the wrong type") from None
        return stored

    def damaged(self, fault: str) -> DataError:
        """Return the error to raise if the file does not hold what tokmill writes."""
        return DataError(
            f"{self._path} is damaged, or is not tokmill's ({fault}). Run its job again with the "
            "same --out, which writes it anew."
        )

    def check_unchanged(self) -> None:
        """Refuse if a run has begun since, as the rows that were read may not match the summary."""
        if not self._path.exists() or self._path.read_bytes() != self.content:
            raise DataError(f"a run changed {self._folder} meanwhile. Try again when it has ended.")


@dataclass(frozen=True)
class StoredRun(Generic[SummaryT]):
    """A job's report is made from this: a finished run's summary, and its stored rows."""

    folder: Path
    summary: SummaryT

    def batches(self, *names: str, kind: str = ROWS) -> Iterator[pa.RecordBatch]:
        """Read these columns of `rows/`, or with `kind` those of `rejected/`, in no set order."""
        rows_read = 0
        for path in sorted((self.folder / kind).glob("*.parquet")):
            for batch in _batches_of_part(path, names):
                rows_read += len(batch)
                yield batch
        least_rows = self.summary.rejected_rows if kind == REJECTED else self.summary.rows
        if rows_read < least_rows:
            raise DataError(
                f"{self.folder / kind} has lost files: it has {rows_read:,} of the "
                f"{least_rows:,} rows that the summary counts. Run its job again."
            )

    def first_rows(
        self, most: int, order: Sequence[SortKey], *names: str, kind: str = ROWS
    ) -> list[StoredRow]:
        """Return the first rows by `order`, and then by their order in the input.

        A row has the named columns, `_file`, `_row` and those of `order`. One that is null in the
        first column of `order` is left out.
        """
        sort_keys = [*order, *_INPUT_ORDER]
        sorted_names = [name for name, _ in sort_keys]
        best: pa.Table | None = None
        for batch in self.batches(*dict.fromkeys([*sorted_names, *names]), kind=kind):
            candidates = pa.table(batch.filter(pc.is_valid(batch[sorted_names[0]])))
            if best is not None:
                candidates = pa.concat_tables([best, candidates])
            if len(candidates):
                best = candidates.take(pc.select_k_unstable(candidates, most, sort_keys))
        if not best:
            return []
        rows = best.sort_by(sort_keys).to_struct_array()
        return [{name: _as_python(cell) for name, cell in row.items()} for row in rows]


def _batches_of_part(path: Path, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
    try:
        with pa.OSFile(bytes(path)) as stream:
            parquet = pq.ParquetFile(stream)
            # A metric that has the name of a kept column is stored with `_` before its name.
            present = parquet.schema_arrow.names
            stored_names = [f"_{name}" if f"_{name}" in present else name for name in names]
            for batch in parquet.iter_batches(columns=stored_names):
                yield batch.rename_columns(names)
    except (OSError, pa.ArrowException) as error:
        raise DataError(f"{path}: {first_line(error)}. Run its job again.") from None


def _as_python(cell: pa.Scalar) -> Any:
    try:
        if pa.types.is_timestamp(cell.type):  # Python has no nanoseconds
            cell = cell.cast(pa.timestamp(cell.type.unit)).cast(pa.string())
        return cell.as_py()
    except (ValueError, OverflowError):  # a kept column can hold what Python cannot
        return "(unreadable)"
