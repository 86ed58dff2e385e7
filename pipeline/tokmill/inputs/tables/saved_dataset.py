"""Hugging Face's `save_to_disk` writes this table. The caches of `map` lie beside its data."""

import json

from tokmill.inputs.tables import TableFolder, TableKind


class SavedDataset(TableKind):
    name = "saved dataset"
    marker = "state.json"

    def live_files(self, folder: TableFolder) -> list[str] | None:
        with folder.filesystem.open_input_stream(f"{folder.path}/{self.marker}") as stream:
            try:
                return [str(file["filename"]) for file in json.load(stream)["_data_files"]]
            except (ValueError, KeyError, TypeError, RecursionError):
                return None  # it is some other program's state.json
