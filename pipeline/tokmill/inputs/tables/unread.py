"""Tables whose folders also hold deleted and outdated rows, which only their own readers skip."""

from pyarrow import fs

from tokmill.base.errors import UsageError
from tokmill.inputs.tables import Folder, Table


class Hudi(Table):
    name = "Hudi"
    marker = ".hoodie"

    def live_files(self, folder: Folder) -> list[str] | None:
        raise UsageError(
            f"{folder.location}: is a table of Apache {self.name}, which tokmill does not read: "
            "its files also hold deleted rows. Export it to Parquet, or give a DuckDB relation "
            "to tokmill's Python function."
        )


class Iceberg(Hudi):
    name = "Iceberg"
    marker = "metadata"

    def live_files(self, folder: Folder) -> list[str] | None:
        path = f"{folder.path}/{self.marker}"
        if folder.filesystem.get_file_info(path).is_file:
            return None
        inside = folder.filesystem.get_file_info(fs.FileSelector(path))
        is_table = any(".metadata.json" in info.base_name for info in inside)
        return super().live_files(folder) if is_table else None
