"""Each row of `rows/` starts with columns of the runner's own, which say where and how it was."""

import enum

OWN_COLUMNS = ("_file", "_row", "_status")


class RowStatus(enum.IntEnum):
    """Each output row has exactly one status. `_status` holds its name, in lower case."""

    OK = 0
    NULL = 1
    REJECTED = 2
    DUPLICATE = 3

    @property
    def label(self) -> str:
        return self.name.lower()
