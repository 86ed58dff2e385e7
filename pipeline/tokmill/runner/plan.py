"""Deciding what a run computes, reuses and removes, or why it is refused. Nothing is written."""

import functools
import json
import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from tokmill.base.errors import DataError, UsageError, some_of
from tokmill.base.threads import map_in_threads
from tokmill.inputs import column_types
from tokmill.inputs.files import InputFile, partitions_of, with_unique_names
from tokmill.inputs.finding.search import Wanted, find_files
from tokmill.inputs.format import Layout, Shard
from tokmill.inputs.reading import Reading
from tokmill.runner import checks
from tokmill.runner.job import Job
from tokmill.runner.options import RunOptions
from tokmill.runner.store import ledger
from tokmill.runner.store.folder import OutputFolder
from tokmill.runner.store.manifest import StoredFile

StillHolds = Callable[[StoredFile, InputFile], bool]

_log = logging.getLogger(__name__)


@dataclass
class FileWork:
    file: InputFile
    shards: list[Shard]
    declared_schema: pa.Schema
    revision: str
    replaces: StoredFile | None = None  # stays until this one is complete
    stored: StoredFile | None = None  # holds the shards that are committed

    def remaining(self) -> list[Shard]:
        done = self.stored.shards if self.stored else {}
        return [shard for shard in self.shards if shard.number not in done]


@dataclass
class Plan:
    work: list[FileWork] = field(default_factory=list)
    moved: list[tuple[StoredFile, InputFile]] = field(default_factory=list)
    removed: list[StoredFile] = field(default_factory=list)
    kept_without_input: list[StoredFile] = field(default_factory=list)
    notes: Any = None


def stored_options(job: Job) -> dict[str, Any]:
    deciding = {"job": job.name, **job.options.deciding_results(), **job.resolved_options()}
    return json.loads(json.dumps(deciding))  # type: ignore[no-any-return]


def input_files(job: Job, counted: Collection[str] = ()) -> list[InputFile]:
    """`counted`: the locations that have stored results."""
    options = job.options
    is_ledger = options.missing == "keep"
    wanted = Wanted(
        job.formats,
        options.input_format,
        own_paths=[options.out] if options.out else [],
        counted=counted if is_ledger else (),
        is_ledger=is_ledger,
        reads_twice=bool(options.out or options.scheduler),
    )
    files = find_files(options.inputs, wanted)
    job.check_files(files)
    return ledger.without_compressed_copies(files) if options.missing == "keep" else files


def make_plan(job: Job, folder: OutputFolder | None) -> Plan:
    options, plan, stored = job.options, Plan(), folder.files() if folder else []
    earlier_options = folder.setting("options") if folder and stored else None
    plan.notes = job.notes(folder.setting("notes") if folder and stored else None)
    is_overwriting = _is_overwriting(job, earlier_options)
    if earlier_options and earlier_options["head"] is not None:  # a trial is never built on
        plan.removed, stored = stored, []

    complete = [old for old in stored if old.is_complete]
    files = input_files(job, {old.location for old in complete})
    matches = ledger.match(files, complete, options.workers)
    plan.removed += matches.redundant
    if folder:
        _settle_the_missing(plan, matches, options, folder, is_overwriting=is_overwriting)
    files = with_unique_names(files, plan.kept_without_input)
    if is_overwriting:
        plan.removed += stored
        matches, stored, complete = ledger.Matches(), [], []

    still_holds = functools.partial(_still_holds, job, folder)
    reused = _reuse(plan, files, matches, still_holds)
    to_compute = [file for file in files if file.location not in reused]
    is_proven = any(old.contents and old.contents.size for old in complete)
    plan.work = _file_work(job, to_compute, is_proven=is_proven)
    _check_types_agree([*plan.kept_without_input, *reused.values()], plan.work)
    for work in plan.work:
        work.replaces = matches.earlier(work.file)
    _resume(plan, files, [old for old in stored if not old.is_complete], still_holds)
    return plan


def _is_overwriting(job: Job, earlier_options: dict[str, Any] | None) -> bool:
    changes = _changes(earlier_options, job)
    if changes and not job.options.overwrite:
        raise UsageError(
            f"{job.options.out} holds results made with other options: {changes}. "
            "Give another folder to --out, or replace them with --overwrite."
        )
    return bool(changes)


def _still_holds(job: Job, folder: OutputFolder | None, old: StoredFile, file: InputFile) -> bool:
    """Whether computing the same contents again would give what is stored."""
    return (
        (old.name, old.revision) == (file.name, job.revision(file))
        and partitions_of(old.location) == partitions_of(file.location)
        and (job.options.on_bad_row == "skip" or all(s.is_faultless for s in old.shards.values()))
        and bool(folder and folder.is_intact(old))
    )


def _reuse(
    plan: Plan, files: Sequence[InputFile], matches: ledger.Matches, still_holds: StillHolds
) -> dict[str, StoredFile]:
    """The stored results that stand as they are, by the location of today's file."""
    reused = {}
    for file in files:
        if (old := matches.same.get(file.location)) and still_holds(old, file):
            reused[file.location] = old
            if (old.location, old.stamp) != (file.location, file.stamp):
                plan.moved.append((old, file))
    return reused


def _check_types_agree(standing: Sequence[StoredFile], coming: Sequence[FileWork]) -> None:
    schemas = {old.location: old.declared_schema for old in standing}
    schemas |= {work.file.location: work.declared_schema for work in coming}
    column_types.common_schema(schemas, or_text=False)


def _resume(
    plan: Plan,
    files: Sequence[InputFile],
    unfinished: Sequence[StoredFile],
    still_holds: StillHolds,
) -> None:
    """Go on with the files that a run left half done, where they are unchanged. Drop the rest."""
    waiting = {(work.file.location, work.file.stamp): work for work in plan.work}
    locations = {file.location for file in files}
    for old in unfinished:
        work = waiting.pop((old.location, old.stamp), None) if old.stamp else None
        if work and old.shard_count == len(work.shards) and still_holds(old, work.file):
            work.stored = old
        else:
            plan.removed.append(old)
        if old.location not in locations:
            _log.warning("%s went away before it was counted whole, and is left out", old.location)


def _changes(before: dict[str, Any] | None, job: Job) -> str:
    if not before:
        return ""
    now = stored_options(job)
    # A folder that is older than an option was made with that option's default.
    before = before | {n: now[n] for n in now if n not in before and job.options.is_default(n)}
    names = ["job"] if before["job"] != now["job"] else dict.fromkeys([*before, *now])
    return "; ".join(
        f"{name} was {json.dumps(before.get(name))} and is {json.dumps(now.get(name))}"
        for name in names
        if before.get(name) != now.get(name)
    )


def _settle_the_missing(
    plan: Plan,
    matches: ledger.Matches,
    options: RunOptions,
    folder: OutputFolder,
    *,
    is_overwriting: bool,
) -> None:
    """Results that can never be computed again go only when the user says so."""
    if options.missing == "keep" and matches.replaced:
        raise DataError(
            f"the contents of {some_of(matches.replaced)} were replaced after they were counted, "
            f"so {folder.path} would lose the old rows or double them. If these are new rows, "
            "give the file a new name. If they correct the old ones, restore the inputs that are "
            "gone and run once without --missing keep."
        )
    if not matches.gone:
        return
    gone = some_of(old.location for old in matches.gone)
    if options.missing == "drop":
        plan.removed += matches.gone
    elif is_overwriting:
        raise DataError(
            f"--overwrite would lose the results of input that is gone: {gone}. "
            "Give another folder to --out, or give them up with --missing drop."
        )
    elif options.missing == "fail":
        raise DataError(
            f"{folder.path} holds results of input that is gone: {gone}. "
            "Keep them with --missing keep, or remove them with --missing drop."
        )
    elif damaged := [old.location for old in matches.gone if not folder.is_intact(old)]:
        raise DataError(
            f"the stored rows of {some_of(damaged)} are missing or damaged, and that input is "
            f"gone. Restore {folder.path} from a backup."
        )
    else:
        plan.kept_without_input = matches.gone


def _file_work(job: Job, files: Sequence[InputFile], *, is_proven: bool) -> list[FileWork]:
    options = job.options
    if options.head is None:
        layouts = map_in_threads(lambda file: layout_of(job, file), files, options.workers)
    else:
        layouts = _first_rows(job, files, options.head)
    pairs = list(zip(files, layouts, strict=False))
    if not is_proven:  # else stored results have shown that these options fit the data
        checks.check_columns_exist(job, pairs)
    return [
        FileWork(
            file,
            layout.shards,
            checks.declared_schema(job, file, layout),
            job.revision(file),
        )
        for file, layout in pairs
    ]


def layout_of(job: Job, file: InputFile) -> Layout:
    return file.format.layout(file, one_shard=job.reads_files_whole)


def _first_rows(job: Job, files: Sequence[InputFile], left: int) -> list[Layout]:
    """The layouts of as many files as it takes to give that many rows, cut to fit."""
    layouts = []
    for file in files:
        layout, shards = layout_of(job, file), list[Shard]()
        for shard in layout.shards:
            if shard.rows is None:
                blocks = Reading(file, shard._replace(rows=left), (), is_peek=True)
                shard = shard._replace(rows=sum(block.rows for block in blocks))
            rows = min(left, shard.rows or 0)
            if rows or not shards:
                shards.append(shard._replace(rows=rows))
            left -= rows
        layouts.append(layout._replace(shards=shards))
        if not left:
            break
    return layouts
