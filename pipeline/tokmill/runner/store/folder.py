"""An output folder is the store of a run with `--out`.

Only the coordinator changes it, under a lock, and the manifest comes first: after a crash at any
point, `tidy` makes the files agree with the manifest again.

While the last run's summary is there, the public files stay as that run left them. New parts wait
in staging, and replaced ones stay in place, until the summary is withdrawn. So a run that fails on
its input keeps both its own work and the last good results.
"""

import re
import shutil
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import filelock

from tokmill.base.atomic_files import replacing
from tokmill.base.errors import DataError, UsageError, writing_to
from tokmill.inputs.files import MANIFEST
from tokmill.runner.store.manifest import Manifest, StoredFile
from tokmill.runner.store.parts import REJECTED, ROWS, Part, sync
from tokmill.runner.store.setting_keys import SettingKey
from tokmill.runner.store.store import Store, has_size, parts_of

SUMMARY = "summary.json"

_REPORT = "report.html"
_STATE = "_state"
_STAGING = f"{_STATE}/staging"
_PUBLIC_KINDS = (ROWS, REJECTED)  # Each has a folder of its name.
_PRIVATE = f"{_STATE}/withheld"  # for the parts of all other kinds
_PART_NAME = re.compile(r"part-[0-9a-f]{32}\.parquet")
_HARMLESS = {".DS_Store", "Thumbs.db", "lost+found", ".gitkeep", ".gitignore"}


class OutputFolder(Store):
    """Opening it changes nothing, so a run can still be refused with nothing touched."""

    is_durable = True

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self._staging = path / _STAGING
        self._public_folders = {kind: path / kind for kind in _PUBLIC_KINDS}
        self._private_folder = path / _PRIVATE
        self._part_folders = [*self._public_folders.values(), self._private_folder]
        self._lock = filelock.FileLock(path / _STATE / "lock")
        with writing_to(path):
            # In this order, since another first run may make the manifest at any moment.
            is_unused = not path.exists() or self._is_unused()
            if (path / MANIFEST).exists():
                self._lock_and_open()
            elif not is_unused:
                raise UsageError(
                    f"{path} is not empty, and is not an output folder of tokmill. "
                    "Give a new or an empty folder to --out."
                )

    def close(self) -> None:
        super().close()
        self._lock.release()

    def create(self) -> None:
        if not self._manifest:
            (self.path / _STATE).mkdir(parents=True, exist_ok=True)
            self._lock_and_open()
            if self.setting(SettingKey.OPTIONS):
                raise self._busy()  # another run came and went while this one was planning
        for folder in (self.staging, *self._part_folders):
            folder.mkdir(exist_ok=True)

    def find(self, kind: str, part: Part) -> Path:
        published, staged = places_of(self.path, kind, part)
        return published if published.exists() else staged

    def publish(self, new: Iterable[tuple[str, Part]], old: Iterable[tuple[str, Part]]) -> None:
        frozen = self._frozen_folders()
        for kind, part in old:
            path = self.find(kind, part)
            if path.parent not in frozen:
                path.unlink(missing_ok=True)
        for kind, part in new:
            published, staged = places_of(self.path, kind, part)
            if published.parent not in frozen and staged.exists():
                staged.replace(published)

    def has_job_files(self) -> bool:
        sizes = self._job_file_sizes()
        return all(has_size(self.path / name, size) for name, size in sizes.items())

    def take_job_files(self, made_in: Path) -> None:
        made = {
            path.relative_to(made_in).as_posix(): path
            for path in made_in.rglob("*")
            if path.is_file()
        }
        self.withdraw_summary()
        with self.manifest.transaction():
            sizes = {name: path.stat().st_size for name, path in made.items()}
            self.manifest.set(SettingKey.JOB_FILES, sizes)
        for name, path in sorted(made.items()):
            sync(path)
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            path.replace(self.path / name)

    def withdraw_summary(self) -> None:
        was_frozen = bool(self._frozen_folders())
        for name in (SUMMARY, _REPORT, *self._job_file_sizes()):
            is_inside = ".." not in Path(name).parts and not Path(name).is_absolute()
            if is_inside:
                (self.path / name).unlink(missing_ok=True)
        sync(self.path)
        if was_frozen:
            self._place_parts(self.manifest.files())

    def write_summary(self, chunks: Iterable[bytes]) -> None:
        self.manifest.shrink()
        for folder in (*self._part_folders, self.path):
            sync(folder)
        with replacing(self.path / SUMMARY, draft=self.staging / SUMMARY, sync=True) as file:
            file.writelines(chunks)

    def sync_staging(self) -> None:
        sync(self.staging)

    def tidy(self) -> None:
        files = self.manifest.files()
        self._clear_staging(_part_names(files))
        self._place_parts(files)

    def _frozen_folders(self) -> Collection[Path]:
        """Return the folders that must not change, because a summary describes them."""
        return self._public_folders.values() if (self.path / SUMMARY).exists() else ()

    def _place_parts(self, files: Sequence[StoredFile]) -> None:
        """Make each folder of parts that is not frozen agree with the manifest."""
        self._remove_unlisted_parts(_part_names(files))
        staged = {path.name for path in self.staging.iterdir()}
        of_complete_files = parts_of(file for file in files if file.is_complete)
        unpublished = [(kind, part) for kind, part in of_complete_files if part.name in staged]
        self.publish(unpublished, old=())

    def _remove_unlisted_parts(self, listed: Collection[str]) -> None:
        """Remove stray parts, but not the files that a user has put in a public folder."""
        for folder in set(self._part_folders).difference(self._frozen_folders()):
            is_private = folder == self._private_folder
            for path in folder.iterdir():
                if path.name not in listed and (is_private or _PART_NAME.fullmatch(path.name)):
                    path.unlink()

    def _clear_staging(self, listed: Collection[str]) -> None:
        """Remove all that the manifest does not list."""
        for path in self.staging.iterdir():
            if path.is_dir():
                shutil.rmtree(path)
            elif path.name not in listed:
                path.unlink(missing_ok=True)

    def _job_file_sizes(self) -> dict[str, int]:
        return self.setting(SettingKey.JOB_FILES) or {}

    def _is_unused(self) -> bool:
        """Say whether it is empty, but for what a run that was killed at its very start leaves."""
        if not self.path.is_dir():
            return False
        names = {path.name for path in self.path.iterdir()} - _HARMLESS
        names_in_state = {path.name for path in self.path.glob(f"{_STATE}/*")}
        return names <= {_STATE} and names_in_state <= {"lock"}

    def _lock_and_open(self) -> None:
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise self._busy() from None
        try:
            self._manifest = Manifest(self.path / MANIFEST, self.path, self.find)
        except BaseException:
            self._lock.release()
            raise

    def _busy(self) -> DataError:
        return DataError(f"another run is using {self.path}. Run again when it has ended.")


def places_of(folder: Path, kind: str, part: Part) -> tuple[Path, Path]:
    """Return where a part is once it is published, and where it is until then."""
    published = folder / (kind if kind in _PUBLIC_KINDS else _PRIVATE) / part.name
    return published, folder / _STAGING / part.name


def _part_names(files: Iterable[StoredFile]) -> set[str]:
    return {part.name for _, part in parts_of(files)}
