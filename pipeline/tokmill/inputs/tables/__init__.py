"""Folders that say which of their files hold the rows. Each kind is one file here."""

import sys
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from tokmill.base.discovery import classes_in


class Folder(NamedTuple):
    filesystem: Any
    path: str
    location: str


class Table(ABC):
    name = ""
    marker = ""  # the file or folder that it is known by
    rewrites_files = False  # whether rows move to new files, which a ledger would count again

    @abstractmethod
    def live_files(self, folder: Folder) -> list[str] | None:
        """Relative to the folder. None if the marker belongs to something else."""


def all_tables() -> list[Table]:
    return [kind() for kind in classes_in(sys.modules[__name__], Table)]
