"""These tables are refused: their files also hold deleted rows, which only their readers skip."""

from pyarrow import fs

from tokmill.base.errors import UsageError
from tokmill.inputs.tables import TableFolder, TableKind


class Hudi(TableKind):
    name = "Hudi"
    marker = ".hoodie"

    def live_files(self, folder: TableFolder) -> list[str] | None:
        raise _refusal(folder, self.name)


class Iceberg(TableKind):
    name = "Iceberg"
    marker = "metadata"

    def live_files(self, folder: TableFolder) -> list[str] | None:
        path = f"{folder.path}/{self.marker}"
        if folder.filesystem.get_file_info(path).is_file:
            return None
        inside = folder.filesystem.get_file_info(fs.FileSelector(path))
        if any(".metadata.json" in info.base_name for info in inside):
            raise _refusal(folder, self.name)
        return None


def _refusal(folder: TableFolder, name: str) -> UsageError:
    return UsageError(
        f"{folder.location}: is an Apache {name} table, which tokmill does not read: "
        "its files also hold deleted rows. Export it to Parquet, or give a DuckDB relation "
        "to tokmill's Python function."
    )
