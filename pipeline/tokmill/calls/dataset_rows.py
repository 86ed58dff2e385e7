"""This module makes calls of the rows that a dataset's layout has recognised."""

from collections.abc import Mapping

from tokmill.calls.call import Call
from tokmill.calls.json_values import Object
from tokmill.calls.own_logs import OwnLog
from tokmill.calls.shape import Dataset, spellings
from tokmill.calls.shapes.datasets import SUBJECTS, TEXT_COLUMNS, unread_in
from tokmill.calls.shapes.datasets.preference import Preference
from tokmill.inputs.batch import Batch

PAIR_FIELDS = ("prompt", "completion")  # of --map
# What a layout has left of these is not read a second time, as it would be beside `messages`.
_PIECES = ("history", "completion", "answer", "conversation")


class DatasetRows:
    """This reads each conversation of a row as a row of the user's own log. `paths` is --map."""

    def __init__(self, own_log: OwnLog, paths: Mapping[str, str]) -> None:
        self._own_log = own_log
        mapped_columns = {paths[field] for field in PAIR_FIELDS if field in paths}
        self.is_mapped = bool(mapped_columns)
        # A mapped column is read only as its field, and a mapped prompt is the whole question.
        self._passed_over = mapped_columns.difference(PAIR_FIELDS)
        if "prompt" in paths:
            self._passed_over.update(SUBJECTS)

    def calls(self, row: Object, shape: Dataset) -> list[Call]:
        rest = {name: value for name, value in row.items() if name not in self._passed_over}
        conversations = shape.take_conversations(rest)
        read_columns = row.keys() - rest.keys()
        unread = None
        if conversations and rest and not self.is_mapped:
            unread = unread_in(rest, conversations[0], is_pair=isinstance(shape, Preference))
        sources = self._own_log.sources
        for name in (*sources, *_PIECES):
            rest.pop(name, None)
        calls: list[Call] = []
        for messages in conversations:
            calls += self._own_log.calls(rest | {sources[0]: messages})
        for call in calls:
            call.unread = unread or call.unread
            call.read_columns = read_columns
        return calls


def unusual_spellings(batch: Batch) -> dict[str, str]:
    """Return the usual name of each dataset's column that the batch has in another letter case."""
    known = spellings(TEXT_COLUMNS)
    return {name: known[name] for name in batch.names() if known.get(name, name) != name}


def with_usual_names(row: Object, usual_names: Mapping[str, str]) -> Object:
    """Add each column under its usual name, unless the row has a column of that name too."""
    renamed = {usual_names[name]: value for name, value in row.items() if name in usual_names}
    return renamed | row
