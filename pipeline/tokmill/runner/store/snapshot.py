"""A snapshot is an output folder as it was at one moment. Taking one needs no lock."""

import contextlib
import logging
import shutil
import sqlite3
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tokmill.base.errors import DataError
from tokmill.inputs.files import MANIFEST
from tokmill.runner.store import parts
from tokmill.runner.store.folder import SUMMARY, places_of
from tokmill.runner.store.manifest import Manifest, StoredFile
from tokmill.runner.store.parts import Part
from tokmill.runner.store.setting_keys import SettingKey
from tokmill.runner.store.store import Store, has_size, parts_of

_log = logging.getLogger(__name__)


class FolderChanged(DataError):
    """A part of a snapshot is no longer in its folder."""


class Snapshot(Store):
    """It has a manifest of its own, and the folder's parts, which it never changes."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        copy = self.staging / "manifest.sqlite"
        try:
            with (
                contextlib.closing(_opened_to_read(path / MANIFEST)) as original,
                contextlib.closing(sqlite3.connect(copy)) as target,
            ):
                original.backup(target)
        except sqlite3.Error as error:
            raise DataError(f"cannot read the manifest of {path}: {error}.") from None
        self._manifest = Manifest(copy, path, self.find)

    def find(self, kind: str, part: Part) -> Path:
        published, staged = places_of(self.path, kind, part)
        return staged if staged.exists() else published

    def files(self) -> list[StoredFile]:
        """A file that a run has left half done is not among these."""
        return [file for file in super().files() if file.is_complete]

    def copy_into(self, store: Store, options: Mapping[str, Any]) -> None:
        """Replace all that a store holds by these results, as made with those options."""
        store.create()
        store.withdraw_summary()
        for kind, part in parts_of(self.files()):
            self._copy_part(kind, part, store.staging / part.name)
            if store.is_durable:
                parts.sync(store.staging / part.name)
        store.sync_staging()
        with store.manifest.transaction():
            store.manifest.copy_all_of(self.manifest)
            store.manifest.remove([file for file in store.files() if not file.is_complete])
            store.manifest.set(SettingKey.OPTIONS, options)
            store.manifest.set(SettingKey.ORDER, self.setting(SettingKey.ORDER))
            store.manifest.set(SettingKey.REDUCED, self.setting(SettingKey.REDUCED))
        store.tidy()
        if not (self.path / SUMMARY).exists():
            _log.warning("The last run into %s has not ended, so it may lack some rows.", self.path)

    def _copy_part(self, kind: str, part: Part, target: Path) -> None:
        with contextlib.suppress(FileNotFoundError):
            shutil.copyfile(self.find(kind, part), target)
        if not has_size(target, part.size):
            raise FolderChanged(
                f"{self.path}: its stored file {part.name} is missing or damaged. If no run is "
                "changing the folder, run its job into it again, or restore it from a backup."
            )


def _opened_to_read(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)
