"""Where a run's results are kept. This one lasts as long as they are used; `OutputFolder` stays."""

import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tokmill.runner.store.manifest import Manifest, StoredFile, StoredShard
from tokmill.runner.store.parts import Part


class Store:
    def __init__(self) -> None:
        self._manifest: Manifest | None = None
        self._staging: Path | None = None

    @property
    def staging(self) -> Path:
        """Where parts are written. A run that needs none touches no disk."""
        if not self._staging:
            self._staging = Path(tempfile.mkdtemp(prefix="tokmill-"))
            weakref.finalize(self, shutil.rmtree, self._staging, ignore_errors=True)
        return self._staging

    @property
    def manifest(self) -> Manifest:
        assert self._manifest, "the store has not been created"
        return self._manifest

    def setting(self, name: str) -> Any:
        return self._manifest and self._manifest.setting(name)

    def files(self) -> list[StoredFile]:
        return self._manifest.files() if self._manifest else []

    def create(self) -> None:
        self._manifest = self._manifest or Manifest(":memory:", Path())

    def close(self) -> None:
        if self._manifest:
            self._manifest.close()

    def find(self, kind: str, part: Part) -> Path:
        return self.staging / part.name

    def path_of(self, shard: StoredShard, kind: str) -> Path:
        return self.find(kind, shard.parts[kind])

    def is_intact(self, file: StoredFile) -> bool:
        return all(has_size(self.find(kind, part), part.size) for kind, part in parts_of([file]))

    def publish(self, parts: Iterable[tuple[str, Part]], old: Iterable[tuple[str, Part]]) -> None:
        """Once the manifest lists `parts` in place of the `old` ones."""
        for kind, part in old:
            self.find(kind, part).unlink(missing_ok=True)

    def has_job_files(self) -> bool:
        """Whether those that `Job.reduce` last wrote are all there, whole."""
        return True

    def take_job_files(self, workshop: Path) -> None:
        """In place of the last ones."""

    def withdraw_summary(self) -> None:
        """Before anything else changes: remove what is only true of a complete run."""

    def write_summary(self, chunks: Iterable[bytes]) -> None:
        """The last step of a run."""

    def sync_staging(self) -> None:
        """Before the manifest lists a part."""

    def tidy(self) -> None:
        """Make the files agree with the manifest."""


def parts_of(files: Iterable[StoredFile]) -> Iterator[tuple[str, Part]]:
    for file in files:
        for shard in file.shards.values():
            yield from shard.parts.items()


def has_size(path: Path, size: int) -> bool:
    return path.is_file() and path.stat().st_size == size
