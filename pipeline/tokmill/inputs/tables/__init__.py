"""A table is a folder that says which of its files hold the rows. Each kind is a class here."""

import sys
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from tokmill.base.discovery import classes_in


class TableFolder(NamedTuple):
    filesystem: Any
    path: str  # as the file system takes it
    location: str  # as messages show it


class TableKind(ABC):
    """A kind of table, such as Delta, is known by a marker in its folder."""

    name = ""
    marker = ""  # the name of a file or a folder
    rewrites_files = False  # whether rows move to new files, which a ledger would count again

    @abstractmethod
    def live_files(self, folder: TableFolder) -> list[str] | None:
        """Return the paths, from the folder, of the files that hold the table's rows.

        Return None if the folder is no such table, and the marker belongs to something else.
        """


def all_table_kinds() -> list[TableKind]:
    return [kind() for kind in classes_in(sys.modules[__name__], TableKind)]
