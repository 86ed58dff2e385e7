"""A Delta table's folder keeps the files that were removed from it, until they are vacuumed."""

import tempfile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from tokmill.base.errors import DataError, UsageError, first_line, some_of
from tokmill.inputs.files import partitions_of
from tokmill.inputs.tables import TableFolder, TableKind

# These change nothing in how a live file is read.
_HARMLESS_FEATURES = {
    "timestampNtz",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "typeWidening",
    "variantType",
}
# A table may have these turned on, so long as it does not use them.
_HARMLESS_UNTIL_USED = {"deletionVectors", "columnMapping"}


class Delta(TableKind):
    name = "Delta table"
    marker = "_delta_log"
    rewrites_files = True

    def live_files(self, folder: TableFolder) -> list[str]:
        try:
            import deltalake
        except ImportError:
            raise UsageError(
                f"{folder.location}: is a Delta table. Install tokmill's `delta` extra to read it."
            ) from None
        with tempfile.TemporaryDirectory(prefix="tokmill-") as scratch:
            root = folder.path
            if not isinstance(folder.filesystem, fs.LocalFileSystem):
                self._copy_log(folder, scratch)
                root = scratch
            try:
                return _live_files(deltalake.DeltaTable(root), folder.location)
            except deltalake.exceptions.DeltaError as error:
                raise DataError(
                    f"{folder.location}: its Delta log cannot be read: {first_line(error)}"
                ) from None

    def _copy_log(self, folder: TableFolder, target: str) -> None:
        """Fetch a remote log ourselves, with the same file system and credentials as the data."""
        copy = Path(target, self.marker)
        copy.mkdir()
        source = f"{folder.path}/{self.marker}"
        fs.copy_files(source, str(copy), source_filesystem=folder.filesystem)


def _live_files(table: Any, location: str) -> list[str]:
    added = pa.table(table.get_add_actions(flatten=True))
    paths = [unquote(path) for path in added["path"].to_pylist()] if len(added) else []
    if unsupported := _unsupported_features(table, paths):
        raise UsageError(
            f"{location}: this Delta table uses {some_of(unsupported)}, which tokmill does not "
            "support. Export it to Parquet, or give a DuckDB relation to tokmill's Python function."
        )
    return paths


def _unsupported_features(table: Any, paths: list[str]) -> list[str]:
    """Name all that would give wrong rows if the live files were read as plain Parquet."""
    features = set(table.protocol().reader_features or ())
    metadata = table.metadata()
    unsupported = sorted(features - _HARMLESS_FEATURES - _HARMLESS_UNTIL_USED)
    if metadata.configuration.get("delta.columnMapping.mode", "none") != "none":
        unsupported.append("column mapping")
    if "deletionVectors" in features and len(pa.table(table.deletion_vectors())):
        unsupported.append("deletion vectors")
    if any("://" in path or path.startswith(("/", "file:")) for path in paths):
        unsupported.append("files outside its folder")
    partition_keys = set(metadata.partition_columns)
    if not all(partition_keys.issubset(partitions_of(path)) for path in paths):
        unsupported.append("partition values that are not in its paths")
    return unsupported
