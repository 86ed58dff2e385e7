"""A task asks for one shard. The tasks of small files are bundled, and then run together."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tokmill.inputs.choosing.choice import Narrowed
from tokmill.inputs.contents import Contents
from tokmill.inputs.files import InputFile
from tokmill.inputs.format import Shard
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.store.manifest import Overlap, StoredShard

# A bundle is stored whole or not at all, so a kill or a bad file costs the work on this much.
BUNDLE_BYTES = 64 << 20
BUNDLE_FILES = 2048
_LARGEST_MEMBER_BYTES = 16 << 20
_USUAL_COMPRESSION = 8


@dataclass(frozen=True)
class ShardTask:
    bound: BoundJob
    file: InputFile
    narrowed: Narrowed
    start: Contents | None  # what the file must still start with, since it replaces or extends that
    staging: Path | None  # None if it has no parts
    with_rows: bool
    with_line_hashes: bool
    is_only_shard: bool  # It is all that its file needs in this run.
    overlap: Overlap | None = None  # the first rows of the file, which are passed over

    @property
    def shard(self) -> Shard:
        return self.narrowed.shard

    @property
    def follows_counted_rows(self) -> bool:
        """Say whether it has only the later rows of a log, whose earlier ones are stored."""
        return bool(self.overlap or self.shard.start.row)


class ShardResult(NamedTuple):
    shard: StoredShard
    contents: Contents | None  # of the whole file, from the shard that hashed it


Finished = list[tuple[ShardTask, ShardResult]]


def bundled(tasks: Sequence[ShardTask]) -> list[list[ShardTask]]:
    """Put each task in a bundle. Bundles depend on the input alone, and not on the workers."""
    bundles: list[list[ShardTask]] = []
    open_bundle: list[ShardTask] = []
    open_bytes = 0
    for task in tasks:
        size = task.file.size * _USUAL_COMPRESSION if task.file.compression else task.file.size
        if size > _LARGEST_MEMBER_BYTES or not _may_share(task):
            bundles.append([task])
            continue
        is_full = open_bytes + size > BUNDLE_BYTES or len(open_bundle) >= BUNDLE_FILES
        if is_full or not open_bundle:
            open_bundle = []
            open_bytes = 0
            bundles.append(open_bundle)
        open_bundle.append(task)
        open_bytes += size
    return bundles


def _may_share(task: ShardTask) -> bool:
    """A bundle's files are read in turn, so remote ones stay apart, to be waited for at once."""
    return task.bound.lets_files_share and task.is_only_shard and task.file.is_local


def are_tiny(tasks: Sequence[ShardTask]) -> bool:
    return all(task.file.is_tiny for task in tasks)
