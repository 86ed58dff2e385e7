"""What Hugging Face's `save_to_disk` writes. The caches of `map` lie beside the data."""

import json

from tokmill.inputs.tables import Folder, Table


class SavedDataset(Table):
    name = "saved dataset"
    marker = "state.json"

    def live_files(self, folder: Folder) -> list[str] | None:
        with folder.filesystem.open_input_stream(f"{folder.path}/{self.marker}") as stream:
            try:
                return [str(file["filename"]) for file in json.load(stream)["_data_files"]]
            except (ValueError, KeyError, TypeError, RecursionError):
                return None
