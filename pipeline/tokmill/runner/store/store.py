"""A store holds the results of a run: a manifest, and the parts that it lists."""

import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from tokmill.runner.store import entries, input_order, parts
from tokmill.runner.store.bundles import Bundle
from tokmill.runner.store.manifest import Manifest, StoredFile
from tokmill.runner.store.parts import Part
from tokmill.runner.store.setting_keys import SettingKey
from tokmill.runner.totals.tally import Entries


class Store:
    """This store is for a run without `--out`, and lasts only as long as its results are used.

    Its manifest is in memory, and its parts stay in a temporary folder. `OutputFolder` is the
    store that lasts, and it fills in the methods that do nothing here.
    """

    is_durable = False  # whether its parts must outlast a power cut

    def __init__(self) -> None:
        self._manifest: Manifest | None = None
        self._staging: Path | None = None
        self._intact_parts: set[Part] = set()  # many files may ask after the same ones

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
        """Return the stored files, in input order."""
        if not self._manifest:
            return []
        return input_order.arranged(self._manifest.files(), self.setting(SettingKey.ORDER) or [])

    def create(self) -> None:
        """Make the store ready to be changed, unless it is already."""
        if not self._manifest:
            self._manifest = Manifest(":memory:", Path(), self.find)

    def close(self) -> None:
        if self._manifest:
            self._manifest.close()

    def find(self, kind: str, part: Part) -> Path:
        return self.staging / part.name

    def path_of(self, bundle: Bundle, kind: str) -> Path:
        return self.find(kind, bundle.parts[kind])

    def tables_of(
        self, bundle: Bundle, kind: str, names: Sequence[str] | None = None
    ) -> Iterator[pa.Table]:
        """Read one of a bundle's parts a piece at a time: all its columns, or the named ones."""
        return parts.tables_of(self.path_of(bundle, kind), names)

    def entries_of(self, bundle: Bundle, kind: str) -> Iterator[tuple[str, Entries]]:
        """Yield the entries that a bundle has in a part of this kind, each piece after its name."""
        if kind in bundle.parts:
            yield from entries.unpacked(self.tables_of(bundle, kind))

    def is_intact(self, file: StoredFile) -> bool:
        """Say whether each of a file's parts is there, with the size that it was stored with."""
        for kind, part in parts_of([file]):
            if not (part in self._intact_parts or has_size(self.find(kind, part), part.size)):
                return False
            self._intact_parts.add(part)
        return True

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
        """Remove what is true only of a complete run, and show what has been committed since."""

    def write_summary(self, chunks: Iterable[bytes]) -> None:
        """Write the summary, as the last step of a run."""

    def sync_staging(self) -> None:
        """Make the staged parts' names outlast a power cut, before the manifest lists them."""

    def tidy(self) -> None:
        """Make the files agree with the manifest."""


def parts_of(files: Iterable[StoredFile]) -> Iterator[tuple[str, Part]]:
    """Yield each part that these files have a share in, once, with its kind."""
    bundles = dict.fromkeys(shard.bundle for file in files for shard in file.shards.values())
    for bundle in bundles:
        yield from bundle.parts.items()


def has_size(path: Path, size: int) -> bool:
    return path.is_file() and path.stat().st_size == size
