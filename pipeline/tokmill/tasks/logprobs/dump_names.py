"""How an option names a dump in place of a column."""

from typing import NamedTuple


class DumpName(NamedTuple):
    path: str
    tensor: str | None
    is_folder: bool
