"""Reading an output folder, in memory that does not grow with its rows."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tokmill.base.errors import DataError, UsageError, first_line
from tokmill.inputs.files import MANIFEST
from tokmill.runner.store.folder import SUMMARY
from tokmill.runner.store.manifest import FORMAT
from tokmill.runner.totals.tally import ROW_COUNTS


class Stored:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        if not (folder / SUMMARY).is_file():
            if (folder / MANIFEST).exists():
                raise DataError(f"the run in {folder} has not finished. Run its job again first.")
            raise UsageError(
                f"{folder} holds no results. Run a job with --out, and name that folder."
            )
        self._summary_bytes = (folder / SUMMARY).read_bytes()
        try:
            self.summary: dict[str, Any] = json.loads(self._summary_bytes)
            is_newer = self.summary["format"] > FORMAT
        except (ValueError, KeyError, TypeError):
            raise DataError(f"{folder / SUMMARY} is not a summary of tokmill's.") from None
        if is_newer:
            raise UsageError(f"{folder} has a later format. Upgrade tokmill to open it.")

    @property
    def ok_rows(self) -> int:
        rows, *others = (int(self.summary.get(name, 0)) for name in ROW_COUNTS)
        return rows - sum(others)

    def check_unchanged(self) -> None:
        path = self.folder / SUMMARY
        if not path.exists() or path.read_bytes() != self._summary_bytes:
            raise DataError(f"a run changed {self.folder} meanwhile. Try again when it has ended.")

    def batches(self, *names: str, kind: str = "rows") -> Iterator[pa.RecordBatch]:
        seen = 0
        for path in sorted((self.folder / kind).glob("*.parquet")):
            try:
                with pa.OSFile(bytes(path)) as stream:
                    parquet = pq.ParquetFile(stream)
                    has = parquet.schema_arrow.names  # a metric gives way to a kept column
                    stored = [f"_{name}" if f"_{name}" in has else name for name in names]
                    for batch in parquet.iter_batches(columns=stored):
                        seen += len(batch)
                        yield batch.rename_columns(names)
            except (OSError, pa.ArrowException) as error:
                raise DataError(f"{path}: {first_line(error)}. Run its job again.") from None
        if seen < self.summary["rows" if kind == "rows" else "rejected_rows"]:
            raise DataError(f"{self.folder / kind} has lost files. Run its job again.")

    def first(
        self, most: int, order: list[tuple[str, str]], *names: str, kind: str = "rows"
    ) -> list[dict[str, Any]]:
        """The first rows by `order`, then by input order. Its first column must not be null."""
        order = [*order, ("_file", "ascending"), ("_row", "ascending")]
        best: list[pa.Table] = []
        for batch in self.batches(*dict.fromkeys([*dict(order), *names]), kind=kind):
            rows = pa.concat_tables(
                [*best, pa.table(batch.filter(pc.is_valid(batch[order[0][0]])))]
            )
            best = [rows.take(pc.select_k_unstable(rows, most, order))] if len(rows) else []
        return list(map(_as_python, best[0].sort_by(order).to_struct_array())) if best else []


def _as_python(row: pa.StructScalar) -> dict[str, Any]:
    def value(scalar: pa.Scalar) -> Any:
        try:
            if pa.types.is_timestamp(scalar.type):  # Python has no nanoseconds
                scalar = scalar.cast(pa.timestamp(scalar.type.unit)).cast(pa.string())
            return scalar.as_py()
        except (ValueError, OverflowError):  # a kept column can hold what Python cannot
            return "(unreadable)"

    return {name: value(scalar) for name, scalar in row.items()}
