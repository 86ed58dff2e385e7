"""A folder remembers whether it is a ledger, and what the stored files cannot say of its inputs."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from tokmill.runner.store.manifest import StoredFile
from tokmill.runner.store.setting_keys import SettingKey
from tokmill.runner.store.store import Store


class Copy(NamedTuple):
    """This is a file that is left out, since all its rows are counted as another's."""

    stamp: str
    original: str  # its location
    original_stamp: str | None = None  # None if the rows were found among a ledger's stored ones


class Trail(NamedTuple):
    """Files of some shape lie near this log. They are read, or else have been named on stderr."""

    log: str  # its location
    is_followed: bool


class Changes(NamedTuple):
    """These stored files have gone, moved or been added lately, so a new file may repeat them."""

    ids: list[int]
    after_id: int  # All files with a higher one are among them too.

    def among(self, stored: Sequence[StoredFile]) -> set[StoredFile]:
        ids = set(self.ids)
        return {old for old in stored if old.id in ids or old.id > self.after_id}


class FolderMemory(msgspec.Struct, omit_defaults=True):
    """The manifest stores this as JSON, under these names."""

    is_ledger: bool
    copies: dict[str, Copy] = {}  # by location
    unsettled: Changes | None = None  # since the last complete run
    # These are of the last complete run that had any. A log may have been half rewritten then.
    settled: Changes | None = None
    trails: dict[str, Trail] = {}  # by the shape of their strays
    corrected: list[str] = []  # the real paths that `--corrected` named in the last complete run

    @staticmethod
    def of(store: Store) -> "FolderMemory | None":
        stored = store.setting(SettingKey.FOLDER_MEMORY)
        return None if stored is None else msgspec.convert(stored, FolderMemory)

    def as_json(self) -> object:
        return json.loads(msgspec.json.encode(self))

    def settle(self, store: Store, corrected: list[str]) -> None:
        """Note that a run has computed all that it had to."""
        if self.unsettled or corrected != self.corrected:
            self.settled = self.unsettled or self.settled
            self.unsettled = None
            self.corrected = corrected
            with store.manifest.transaction():
                store.manifest.set(SettingKey.FOLDER_MEMORY, self.as_json())


def is_ledger(store: Store, folder: Path) -> bool:
    """Say whether earlier runs have made this folder a ledger."""
    if memory := FolderMemory.of(store):
        return memory.is_ledger
    if (store.setting(SettingKey.OPTIONS) or {}).get("read_from"):  # It has only a ledger's rows.
        return False
    return _shows_a_ledger(store.files(), folder)


def _shows_a_ledger(stored: Sequence[StoredFile], folder: Path) -> bool:
    """Say whether a folder that has no memory holds anything that only a ledger keeps."""
    if not stored:
        return False
    if any(old.is_gone or (old.is_complete and old.has_line_hashes) for old in stored):
        return True
    from tokmill.runner.store.folder import SUMMARY

    try:
        return bool(json.loads((folder / SUMMARY).read_bytes())["files_without_input"])
    except (OSError, ValueError, KeyError, TypeError):
        return False
