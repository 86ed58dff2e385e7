"""This module reads the rows on which Gemini is tuned, whose columns are a request's fields."""

import numpy as np

from tokmill.calls.by_column.fields import Fields
from tokmill.calls.content.requests import read_request
from tokmill.calls.json_values import Object, parsed_if_cell
from tokmill.calls.shape import Dataset

_SYSTEMS = ("systemInstruction", "system_instruction")
_TAKEN_FIELDS = ("contents", "tools", "config")
# A row with one of these is a logged call, which may have only the end of its conversation.
_SIGNS_OF_A_LOG = ("usage", "usageMetadata", "usage_metadata", "cachedContent", "cached_content")


class GeminiContents(Dataset):
    name = "gemini-contents"
    # `contents` alone would let in the many corpora that have plain text under that name.
    identifying_columns = (("contents.0.parts",), *(("contents", name) for name in _SYSTEMS))
    other_columns = (*_SYSTEMS, *_TAKEN_FIELDS, *_SIGNS_OF_A_LOG)
    named_by = ("contents",)

    def candidate_rows(self, fields: Fields) -> np.ndarray:
        return fields.has_any(["contents"])

    def recognises(self, row: Object) -> bool:
        if not (self.is_meant(row) and row.keys().isdisjoint(_SIGNS_OF_A_LOG)):
            return False
        turns = parsed_if_cell(row["contents"])
        if not isinstance(turns, list):
            return False
        return any(isinstance(turn, dict) and "parts" in turn for turn in turns)

    def take_conversations(self, row: Object) -> list[list[Object]]:
        systems = [name for name in _SYSTEMS if row.get(name)]
        # A second system prompt stays in the row, where it is noticed.
        names = [name for name in (*_TAKEN_FIELDS, *systems[:1]) if name in row]
        request = read_request({name: parsed_if_cell(row.pop(name)) for name in names})
        if request.unknowns:
            raise ValueError("the start of the conversation is kept by the server, and is not here")
        if request.tools:
            row["tools"] = request.tools
        return [request.messages]
