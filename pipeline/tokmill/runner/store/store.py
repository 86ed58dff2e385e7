"""A store holds the results of a run: a manifest, and the parts that it lists."""

import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tokmill.runner.store.manifest import Manifest, StoredFile, StoredShard
from tokmill.runner.store.parts import Part
from tokmill.runner.store.setting_keys import SettingKey


class Store:
    """This store is for a run without `--out`, and lasts only as long as its results are used.

    Its manifest is in memory, and its parts stay in a temporary folder. `OutputFolder` is the
    store that lasts, and it fills in the methods that do nothing here.
    """

    def __init__(self) -> None:
        self._manifest: Manifest | None = None
        self._staging: Path | None = None

    @property
    def staging(self) -> Path:
        """Parts are written to this folder. A run that needs none touches no disk."""
        if not self._staging:
            self._staging = Path(tempfile.mkdtemp(prefix="tokmill-"))
            weakref.finalize(self, shutil.rmtree, self._staging, ignore_errors=True)
        return self._staging

    @property
    def manifest(self) -> Manifest:
        assert self._manifest, "the store has not been created"
        return self._manifest

    def setting(self, key: SettingKey) -> Any:
        return self._manifest.setting(key) if self._manifest else None

    def files(self) -> list[StoredFile]:
        return self._manifest.files() if self._manifest else []

    def create(self) -> None:
        """Make the store ready to be changed, unless it is already."""
        if not self._manifest:
            self._manifest = Manifest(":memory:", Path(), self.find)

    def close(self) -> None:
        if self._manifest:
            self._manifest.close()

    def find(self, kind: str, part: Part) -> Path:
        return self.staging / part.name

    def path_of(self, shard: StoredShard, kind: str) -> Path:
        return self.find(kind, shard.parts[kind])

    def is_intact(self, file: StoredFile) -> bool:
        """Say whether each of a file's parts is there, with the size that it was stored with."""
        return all(has_size(self.find(kind, part), part.size) for kind, part in parts_of([file]))

    def publish(self, new: Iterable[tuple[str, Part]], old: Iterable[tuple[str, Part]]) -> None:
        """Replace the old parts by the new ones, once the manifest has done so."""
        for kind, part in old:
            self.find(kind, part).unlink(missing_ok=True)

    def has_job_files(self) -> bool:
        """Say whether the files that the job's `reduce` last wrote are all there, whole."""
        return True

    def take_job_files(self, made_in: Path) -> None:
        """Take the files that `reduce` has made in that folder, in place of its last ones."""

    def withdraw_summary(self) -> None:
        """Remove what is true only of a complete run. Call this before anything else changes."""

    def write_summary(self, chunks: Iterable[bytes]) -> None:
        """Write the summary, as the last step of a run."""

    def sync_staging(self) -> None:
        """Make the staged parts' names outlast a power cut, before the manifest lists them."""

    def tidy(self) -> None:
        """Make the files agree with the manifest."""


def parts_of(files: Iterable[StoredFile]) -> Iterator[tuple[str, Part]]:
    """Yield each part of these files, with its kind."""
    for file in files:
        for shard in file.shards.values():
            yield from shard.parts.items()


def has_size(path: Path, size: int) -> bool:
    return path.is_file() and path.stat().st_size == size
