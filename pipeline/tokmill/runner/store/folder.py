"""An output folder. Only the coordinator changes it, under a lock, and the manifest comes first:
after a crash at any point, `tidy` makes the files agree with the manifest again.
"""

import re
import shutil
from collections.abc import Iterable
from pathlib import Path

import filelock

from tokmill.base.atomic_files import replacing
from tokmill.base.errors import DataError, UsageError, writing_to
from tokmill.inputs.files import MANIFEST
from tokmill.runner.store.manifest import Manifest
from tokmill.runner.store.parts import REDUCE_INPUT, REJECTED, ROWS, Part, sync
from tokmill.runner.store.store import Store, has_size, parts_of

SUMMARY = "summary.json"

_PART_NAME = re.compile(r"part-[0-9a-f]{32}\.parquet")
_HARMLESS = {".DS_Store", "Thumbs.db", "lost+found", ".gitkeep", ".gitignore"}


class OutputFolder(Store):
    """Opening it changes nothing, so a run can still be refused with nothing touched."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path, self._staging = path, path / "_state/staging"
        self._lock = filelock.FileLock(path / "_state/lock")
        with writing_to(path):
            # In this order, since another first run may make the manifest at any moment.
            is_unused = not path.exists() or self._is_unused()
            if (path / MANIFEST).exists():
                self._take()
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
            (self.path / "_state").mkdir(parents=True, exist_ok=True)
            self._take()
            if self.setting("options"):
                raise self._busy()  # another run came and went while this one was planning
        for folder in (self.staging, *map(self._home, (ROWS, REJECTED, REDUCE_INPUT))):
            folder.mkdir(exist_ok=True)

    def find(self, kind: str, part: Part) -> Path:
        published = self._home(kind) / part.name
        return published if published.exists() else self.staging / part.name

    def publish(self, parts: Iterable[tuple[str, Part]], old: Iterable[tuple[str, Part]]) -> None:
        super().publish(parts, old)
        for kind, part in parts:
            if (staged := self.staging / part.name).exists():
                staged.replace(self._home(kind) / part.name)

    def has_job_files(self) -> bool:
        sizes = self.setting("assembled") or {}  # format 1 has only their names
        return isinstance(sizes, dict) and all(has_size(self.path / n, sizes[n]) for n in sizes)

    def take_job_files(self, workshop: Path) -> None:
        made = {p.relative_to(workshop).as_posix(): p for p in workshop.rglob("*") if p.is_file()}
        self.withdraw_summary()
        with self.manifest.transaction():
            self.manifest.set("assembled", {name: p.stat().st_size for name, p in made.items()})
        for name, path in sorted(made.items()):
            sync(path)
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            path.replace(self.path / name)

    def withdraw_summary(self) -> None:
        for name in (SUMMARY, "report.html", *(self.setting("assembled") or ())):
            if ".." not in Path(name).parts and not Path(name).is_absolute():
                (self.path / name).unlink(missing_ok=True)
        sync(self.path)

    def write_summary(self, chunks: Iterable[bytes]) -> None:
        for folder in (*map(self._home, (ROWS, REJECTED, REDUCE_INPUT)), self.path):
            sync(folder)
        with replacing(self.path / SUMMARY, draft=self.staging / SUMMARY, sync=True) as file:
            file.writelines(chunks)

    def sync_staging(self) -> None:
        sync(self.staging)

    def tidy(self) -> None:
        files = self.files()
        wanted = {part.name for _, part in parts_of(files)}
        for kind in (ROWS, REJECTED, REDUCE_INPUT):
            for path in self._home(kind).iterdir():
                if path.name not in wanted and (
                    kind == REDUCE_INPUT or _PART_NAME.fullmatch(path.name)
                ):
                    path.unlink()
        staged = set()
        for path in self.staging.iterdir():
            if path.name in wanted:
                staged.add(path.name)
            elif path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
        complete = parts_of(file for file in files if file.is_complete)
        self.publish(((kind, part) for kind, part in complete if part.name in staged), ())

    def _home(self, kind: str) -> Path:
        return self.path / (kind if kind in (ROWS, REJECTED) else f"_state/{REDUCE_INPUT}")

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
        try:
            self._manifest = Manifest(self.path / MANIFEST, self.path)
        except BaseException:
            self._lock.release()
            raise

    def _busy(self) -> DataError:
        return DataError(f"another run is using {self.path}. Run again when it has ended.")
