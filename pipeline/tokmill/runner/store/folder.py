"""An output folder. Only the coordinator changes it, under a lock, and the manifest comes first:
after a crash at any point, `tidy` makes the files agree with the manifest again.
"""

import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import filelock
import pyarrow as pa

from tokmill.base.errors import DataError, UsageError, writing_to
from tokmill.inputs.files import MANIFEST
from tokmill.runner.job import Job
from tokmill.runner.store import parts
from tokmill.runner.store.manifest import Manifest, StoredFile
from tokmill.runner.store.parts import HELD, REJECTED, ROWS, Part

SUMMARY = "summary.json"

_PART_NAME = re.compile(r"part-[0-9a-f]{32}\.parquet")
_HARMLESS = {".DS_Store", "Thumbs.db", "lost+found", ".gitkeep", ".gitignore"}


class OutputFolder:
    """Opening it changes nothing, so a run can still be refused with nothing touched."""

    def __init__(self, path: Path) -> None:
        self.path, self.staging = path, path / "_state/staging"
        self._lock = filelock.FileLock(path / "_state/lock")
        self._manifest: Manifest | None = None
        with writing_to(path):
            if (path / MANIFEST).exists():
                self._take()
            elif path.exists() and not self._is_unused():
                raise UsageError(
                    f"{path} is not empty, and is not an output folder of tokmill. "
                    "Give a new or an empty folder to --out."
                )

    def close(self) -> None:
        if self._manifest:
            self._manifest.close()
        self._lock.release()

    @property
    def manifest(self) -> Manifest:
        assert self._manifest, "the folder has not been created"
        return self._manifest

    def setting(self, name: str) -> Any:
        return self._manifest and self._manifest.setting(name)

    def files(self) -> list[StoredFile]:
        return self._manifest.files() if self._manifest else []

    def create(self) -> None:
        if not self._manifest:
            (self.path / "_state").mkdir(parents=True, exist_ok=True)
            self._take()
            if self.setting("options"):
                raise self._busy()  # another run came and went while this one was planning
        for folder in (self.staging, *map(self._home, (ROWS, REJECTED, HELD))):
            folder.mkdir(exist_ok=True)

    def is_intact(self, file: StoredFile) -> bool:
        paths = ((self.find(kind, part), part) for kind, part in _parts_of([file]))
        return all(path.is_file() and path.stat().st_size == part.size for path, part in paths)

    def find(self, kind: str, part: Part) -> Path:
        published = self._home(kind) / part.name
        return published if published.exists() else self.staging / part.name

    def withdraw_summary(self) -> None:
        """Before anything else changes: remove what is only true of a complete run."""
        for name in (SUMMARY, "report.html", *(self.setting("assembled") or ())):
            (self.path / Path(name).name).unlink(missing_ok=True)
        parts.sync(self.path)

    def publish(self, file: StoredFile, replaced: Iterable[StoredFile] = ()) -> None:
        """Remove the parts of the versions that `file` replaces, and move its own into view."""
        for kind, part in _parts_of(replaced):
            self.find(kind, part).unlink(missing_ok=True)
        for kind, part in _parts_of([file]):
            if (staged := self.staging / part.name).exists():
                staged.replace(self._home(kind) / part.name)

    def tidy(self) -> None:
        files = self.files()
        wanted = {part.name for _, part in _parts_of(files)}
        for kind in (ROWS, REJECTED, HELD):
            for path in self._home(kind).iterdir():
                if path.name not in wanted and (kind == HELD or _PART_NAME.fullmatch(path.name)):
                    path.unlink()
        staged = set()
        for path in self.staging.iterdir():
            if path.name in wanted:
                staged.add(path.name)
            elif path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
        for file in files:
            if file.is_complete and any(part.name in staged for _, part in _parts_of([file])):
                self.publish(file)

    def give_one_schema(self, files: list[StoredFile], kept: pa.Schema) -> None:
        """Rewrite the parts whose kept columns have narrower types than `kept`."""
        for file in files:
            for number, shard in file.shards.items():
                if shard.kept_schema != kept:
                    self.withdraw_summary()
                    narrow = self.find(ROWS, shard.parts[ROWS])
                    shard.parts[ROWS] = parts.recast(narrow, kept, self.staging)
                    shard.kept_schema = kept
                    parts.sync(self.staging)
                    with self.manifest.transaction():
                        self.manifest.update_shard(file, number)
                    narrow.unlink()
                    self.publish(file)

    def assemble(self, job: Job, files: list[StoredFile]) -> None:
        """Have the job write its own files, unless those of the last run still stand."""
        names = self.setting("assembled")
        if not job.held or (names and all((self.path / n).exists() for n in (*names, SUMMARY))):
            return
        self.withdraw_summary()
        workshop = self.staging / "assembled"
        workshop.mkdir()
        job.assemble(self._held(files), workshop)
        made = sorted(workshop.iterdir())
        with self.manifest.transaction():
            self.manifest.set("assembled", [path.name for path in made])
        for path in made:
            parts.sync(path)
            path.replace(self.path / path.name)
        workshop.rmdir()

    def write_summary(self, content: bytes) -> None:
        for folder in (self._home(ROWS), self._home(REJECTED), self.path):
            parts.sync(folder)
        draft = self.staging / SUMMARY
        draft.write_bytes(content)
        parts.sync(draft)
        draft.replace(self.path / SUMMARY)

    def _held(self, files: list[StoredFile]) -> Iterator[pa.RecordBatch]:
        for kind, part in _parts_of(files):
            if kind == HELD:
                with pa.OSFile(str(self.find(kind, part))) as stream:
                    yield from pa.ipc.open_stream(stream)

    def _home(self, kind: str) -> Path:
        return self.path / (f"_state/{kind}" if kind == HELD else kind)

    def _is_unused(self) -> bool:
        """Empty, but for what a run that was killed at its very start leaves."""
        if not self.path.is_dir():
            return False
        names = {path.name for path in self.path.iterdir()} - _HARMLESS
        state = {path.name for path in self.path.glob("_state/*")}
        return names <= {"_state"} and state <= {"lock"}

    def _take(self) -> None:
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise self._busy() from None
        self._manifest = Manifest(self.path / MANIFEST, self.path)

    def _busy(self) -> DataError:
        return DataError(f"another run is using {self.path}. Run again when it has ended.")


def _parts_of(files: Iterable[StoredFile]) -> Iterator[tuple[str, Part]]:
    for file in files:
        for _, shard in sorted(file.shards.items()):
            yield from shard.parts.items()
