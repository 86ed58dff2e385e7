"""A Delta table. Its folder keeps the files that were removed from it, until they are vacuumed."""

import tempfile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from tokmill.base.errors import DataError, UsageError, first_line, some_of
from tokmill.inputs.files import partitions_of
from tokmill.inputs.tables import Folder, Table

# These change nothing in how a live file is read. The last two are checked where they are used.
_HARMLESS_FEATURES = {
    *("timestampNtz", "v2Checkpoint", "vacuumProtocolCheck", "typeWidening", "variantType"),
    *("deletionVectors", "columnMapping"),
}


class Delta(Table):
    name = "Delta"
    marker = "_delta_log"
    rewrites_files = True

    def live_files(self, folder: Folder) -> list[str]:
        try:
            import deltalake
        except ImportError:
            raise UsageError(
                f"{folder.location}: is a Delta table. Install tokmill's `delta` extra to read it."
            ) from None
        with tempfile.TemporaryDirectory(prefix="tokmill-") as copy:
            root = folder.path
            if not isinstance(folder.filesystem, fs.LocalFileSystem):
                # The log comes through the same file system and credentials as the data.
                root, log = copy, Path(copy, self.marker)
                log.mkdir()
                source = f"{folder.path}/{self.marker}"
                fs.copy_files(source, str(log), source_filesystem=folder.filesystem)
            try:
                return _live_files(deltalake.DeltaTable(root), folder.location)
            except deltalake.exceptions.DeltaError as error:
                raise DataError(
                    f"{folder.location}: its Delta log cannot be read: {first_line(error)}"
                ) from None


def _live_files(table: Any, location: str) -> list[str]:
    features, metadata = set(table.protocol().reader_features or ()), table.metadata()
    unapplied = sorted(features - _HARMLESS_FEATURES)
    if metadata.configuration.get("delta.columnMapping.mode", "none") != "none":
        unapplied.append("column mapping")
    if "deletionVectors" in features and len(pa.table(table.deletion_vectors())):
        unapplied.append("deletion vectors")
    added = pa.table(table.get_add_actions(flatten=True))
    paths = [unquote(path) for path in added["path"].to_pylist()] if len(added) else []
    if any("://" in path or path.startswith(("/", "file:")) for path in paths):
        unapplied.append("files outside its folder")
    if any(set(metadata.partition_columns) - partitions_of(path).keys() for path in paths):
        unapplied.append("partition values that are not in its paths")
    if unapplied:
        raise UsageError(
            f"{location}: this Delta table uses {some_of(unapplied)}, which tokmill does not "
            "apply. Export it to Parquet, or give a DuckDB relation to tokmill's Python function."
        )
    return paths
