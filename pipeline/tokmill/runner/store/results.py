"""Where a run's shard results go: to memory, or to an output folder."""

import shutil
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from tokmill.inputs import column_types
from tokmill.runner.job import Job
from tokmill.runner.plan import Plan, stored_options
from tokmill.runner.shard import Rejection, ShardResult, ShardTask
from tokmill.runner.store import parts
from tokmill.runner.store.folder import OutputFolder


class Results(Protocol):
    staging: Path | None

    def commit(self, task: ShardTask, result: ShardResult) -> None: ...

    def finish(self) -> Iterator[tuple[bytes, list[Rejection]]]:
        """Every shard's tallies and first rejections, in input order."""

    def row_parts(self) -> list[Path]:
        """In input order."""


class InMemory:
    """Parts, if there are any, are in a temporary folder that lasts as long as this does."""

    def __init__(self, *, with_rows: bool) -> None:
        self.staging = Path(tempfile.mkdtemp(prefix="tokmill-")) if with_rows else None
        if self.staging:
            weakref.finalize(self, shutil.rmtree, self.staging, ignore_errors=True)
        self._results: dict[tuple[str, int], ShardResult] = {}

    def commit(self, task: ShardTask, result: ShardResult) -> None:
        self._results[task.file.name, task.shard.number] = result

    def finish(self) -> Iterator[tuple[bytes, list[Rejection]]]:
        for _, result in sorted(self._results.items()):
            yield result.tallies, result.rejections

    def row_parts(self) -> list[Path]:
        results = (result for _, result in sorted(self._results.items()))
        return [self.staging / result.parts[parts.ROWS].name for result in results if self.staging]


class InFolder:
    def __init__(self, folder: OutputFolder, job: Job, plan: Plan) -> None:
        """The first thing that changes the folder."""
        self._folder, self._job = folder, job
        self.staging: Path | None = folder.staging
        self._work = {work.file.location: work for work in plan.work}
        folder.create()
        if plan.work or plan.removed:
            folder.withdraw_summary()
        with folder.manifest.transaction():
            for name, value in (("options", stored_options(job)), ("notes", plan.notes)):
                if folder.setting(name) != value:
                    folder.manifest.set(name, value)
            folder.manifest.remove(plan.removed)
            for stored, file in plan.moved:
                folder.manifest.follow(stored, file)
        folder.tidy()

    def commit(self, task: ShardTask, result: ShardResult) -> None:
        work, manifest = self._work[task.file.location], self._folder.manifest
        replaced = [work.replaces] if work.replaces else []
        parts.sync(self._folder.staging)
        with manifest.transaction():
            work.stored = work.stored or manifest.add_file(
                work.file, work.revision, len(work.shards), work.declared_schema
            )
            manifest.add_shard(work.stored, task.shard.number, result)
            if work.stored.is_complete:
                manifest.remove(replaced)
        if work.stored.is_complete:
            self._folder.publish(work.stored, replaced)

    def finish(self) -> Iterator[tuple[bytes, list[Rejection]]]:
        files = self._folder.files()
        shards = [(file, *numbered) for file in files for numbered in file.shards.items()]
        kept = {f"{file.location} (shard {n})": shard.kept_schema for file, n, shard in shards}
        self._folder.give_one_schema(files, column_types.common_schema(kept, or_text=True))
        self._folder.assemble(self._job, files)
        self._folder.tidy()  # a worker that was killed leaves its files
        for file, number, shard in shards:
            yield self._folder.manifest.tallies(file, number), shard.rejections

    def row_parts(self) -> list[Path]:
        shards = (shard for file in self._folder.files() for shard in file.shards.values())
        return [self._folder.find(parts.ROWS, shard.parts[parts.ROWS]) for shard in shards]
