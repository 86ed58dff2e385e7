"""Deciding what a run computes, reuses and removes, or why it is refused. Nothing is written."""

import dataclasses
import functools
import json
import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from tokmill.base.array_types import I64
from tokmill.base.errors import DataError, UsageError, some_of
from tokmill.base.threads import map_in_threads
from tokmill.inputs import column_types
from tokmill.inputs.batch import PLACE_COLUMNS, Batch
from tokmill.inputs.choosing.choice import Narrowed
from tokmill.inputs.contents import Contents, line_hashes_of
from tokmill.inputs.files import InputFile, partitions_of, with_unique_names
from tokmill.inputs.finding.search import Wanted, find_files
from tokmill.inputs.format import Layout, Shard
from tokmill.inputs.reading import Reading
from tokmill.runner import checks
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.job import Job
from tokmill.runner.ledger import matching, rotation
from tokmill.runner.ledger.matching import Matches
from tokmill.runner.measuring import columns_read
from tokmill.runner.options import RunOptions
from tokmill.runner.selection import Selection
from tokmill.runner.spec import EarlierRun, Inputs, Spec
from tokmill.runner.store.manifest import SAVED_STATE, StoredFile
from tokmill.runner.store.parts import LINES
from tokmill.runner.store.store import Store

StillHolds = Callable[[StoredFile, InputFile], bool]

_log = logging.getLogger(__name__)


@dataclass
class FileWork:
    file: InputFile
    shards: list[Narrowed]
    declared_schema: pa.Schema
    revision: str
    start: Contents | None = None  # what the file was found to start with
    replaces: StoredFile | None = None  # stays until this one is complete
    stored: StoredFile | None = None  # holds the shards that are committed

    def remaining(self) -> list[Narrowed]:
        done = self.stored.shards if self.stored else {}
        return [one for one in self.shards if one.shard.number not in done]


@dataclass
class Plan:
    bound: BoundJob
    work: list[FileWork] = field(default_factory=list)
    moved: list[tuple[StoredFile, InputFile]] = field(default_factory=list)
    removed: list[StoredFile] = field(default_factory=list)
    kept_without_input: list[StoredFile] = field(default_factory=list)
    # The line hashes of logs that were counted before their folder was a ledger.
    found_lines: list[tuple[StoredFile, I64]] = field(default_factory=list)


def stored_options(bound: BoundJob) -> dict[str, Any]:
    deciding = {
        "job": bound.job.name,
        **bound.options.deciding_results(),
        **bound.spec.resolved_options,
    }
    return json.loads(json.dumps(deciding))  # type: ignore[no-any-return]


def input_files(job: Job, counted: Collection[str] | None = None) -> list[InputFile]:
    """`counted`: the locations that have stored results, unless this is the first run."""
    options = job.options
    preflight = job.preflight()
    is_ledger = options.is_ledger
    wanted = Wanted(
        preflight.formats,
        options.input_format,
        own_paths=[path for path in (options.out, options.csv) if path],
        counted=counted if is_ledger else None,
        is_ledger=is_ledger,
        reads_twice=bool(options.out or options.scheduler or preflight.previews_rows),
    )
    files = find_files(options.inputs, wanted)
    if not is_ledger:
        return files
    if any(file.is_stream for file in files):
        raise UsageError("--missing keep knows rows by their files. Save the table to one.")
    list_again = functools.partial(find_files, options.inputs, wanted._replace(is_quiet=True))
    return rotation.without_copies(rotation.pinned(files, list_again))


def check_inputs(job: Job) -> None:
    """Refuse inputs and columns that do not exist. This is the quick part of what a run refuses."""
    if job.options.is_ledger:  # its files, or its columns, may be gone
        return
    files = input_files(job)
    bound = _bind(job, Inputs(files), EarlierRun())
    checks.check_columns_exist(bound, ((file, layout_of(bound, file)) for file in files))


def _bind(job: Job, inputs: Inputs, earlier: EarlierRun) -> BoundJob:
    spec = job.bind(inputs, earlier)
    if not job.preflight().metrics:
        checks.check_against_metrics(job, spec.metrics)
    return BoundJob(job, spec)


def make_plan(job: Job, store: Store) -> Plan:
    options, stored = job.options, store.files()
    earlier_options = store.setting("options") if stored else None
    saved_state = store.setting(SAVED_STATE) if stored else None
    of_trial: list[StoredFile] = []
    if earlier_options and earlier_options["head"] is not None:  # a trial is never built on
        of_trial, stored = stored, []
    complete = [old for old in stored if old.is_complete]
    files = input_files(job, {o.location for o in complete} if store.setting("options") else None)
    inputs = Inputs(files, functools.partial(_previews, job, files))
    bound = _bind(
        job, inputs, EarlierRun(None if options.overwrite else earlier_options, saved_state)
    )
    plan = Plan(bound, removed=of_trial)
    is_overwriting = _is_overwriting(bound, earlier_options)

    matches = matching.match(files, complete, options.workers)
    if options.is_ledger:
        files = rotation.settle_new_files(files, matches, store, options.corrected)
    else:
        matches.replace_by_place(files)
    plan.removed += matches.redundant
    _settle_the_missing(plan, matches, options, store, is_overwriting=is_overwriting)
    files = with_unique_names(files, plan.kept_without_input)
    if is_overwriting:
        plan.removed += stored
        matches, stored, complete = Matches(), [], []

    still_holds = functools.partial(_still_holds, bound, store)
    reused = _reuse(bound, plan, files, matches, still_holds)
    to_compute = [file for file in files if file.location not in reused]
    is_proven = any(old.contents and old.contents.size for old in complete)
    coming = _file_work(bound, to_compute, is_proven=is_proven)
    for work in coming:
        work.replaces = old = matches.earlier(work.file)
        # A log that was stored with a torn line may now be read to a place before that.
        if old and (old.last.stopped or not work.file.format.can_grow):
            work.start = None if work.file.location in matches.replaced else old.contents
    plan.work += coming
    _check_types_agree([*plan.kept_without_input, *reused.values()], plan.work)
    _resume(plan, files, [old for old in stored if not old.is_complete], still_holds)
    return plan


def _previews(job: Job, files: Sequence[InputFile], spec: Spec) -> list[Iterator[Batch]]:
    return [_preview(BoundJob(job, spec), file) for file in files]


def _preview(bound: BoundJob, file: InputFile) -> Iterator[Batch]:
    selection = Selection(bound.job, bound.metrics)
    for shard in layout_of(bound, file).shards:
        shard = shard._replace(batch_rows=bound.batch_rows, rows=bound.options.head or shard.rows)
        for block in Reading(file, shard, columns_read(bound, selection), is_peek=True):
            yield selection.choice.filtered(block.decode())


def _is_overwriting(bound: BoundJob, earlier_options: dict[str, Any] | None) -> bool:
    changes = _changes(earlier_options, bound)
    if changes and not bound.options.overwrite:
        raise UsageError(
            f"{bound.options.out} holds results made with other options: {changes}. "
            "Give another folder to --out, or replace them with --overwrite."
        )
    return bool(changes)


def _still_holds(bound: BoundJob, store: Store, old: StoredFile, file: InputFile) -> bool:
    """Whether computing the same contents again would give what is stored, but for its name."""
    options = bound.options
    read = (*options.keep, *options.unique_by, *(one.column for one in options.where))
    name_decides = options.sample or any(name in PLACE_COLUMNS for name in read)
    return (
        old.revision == bound.spec.revision_of(file)
        and (old.name == file.name or not name_decides)
        and partitions_of(old.location) == partitions_of(file.location)
        and (options.on_bad_row == "skip" or all(s.is_faultless for s in old.shards.values()))
        and not (old.is_complete and old.last.unread_bytes and not _waits_for_lines(bound, file))
        and store.is_intact(old)
    )


def _reuse(
    bound: BoundJob,
    plan: Plan,
    files: Sequence[InputFile],
    matches: Matches,
    still_holds: StillHolds,
) -> dict[str, StoredFile]:
    """The stored results that stand, by the location of today's file. A log may gain a shard."""
    reused = {}
    for file in files:
        grown = matches.grown.get(file.location)
        can_go_on = grown and grown.last.stopped and not bound.spec.reads_files_whole
        old = grown if can_go_on else matches.same.get(file.location)
        if not (old and still_holds(old, file)):
            continue
        reused[file.location] = old
        if old.is_gone or (old.location, old.name, old.stamp) != (
            file.location,
            file.name,
            file.stamp,
        ):
            plan.moved.append((old, file))
        if grown and (start := old.last.stopped):
            size = max(0, file.size - start.byte) or file.size
            more = Shard(
                old.shard_count, size, start=start, whole_lines=_waits_for_lines(bound, file)
            )
            work = FileWork(file, [Narrowed(more)], old.declared_schema, old.revision, old.contents)
            plan.work.append(dataclasses.replace(work, stored=old))
        lacks_lines = any(LINES not in shard.parts for shard in old.shards.values())
        is_wanted = lacks_lines and bound.options.is_ledger
        if is_wanted and (hashes := line_hashes_of(file)) is not None:
            plan.found_lines.append((old, hashes[: start.row if grown and start else None]))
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
    waiting = {(work.file.location, work.file.stamp): work for work in plan.work if not work.stored}
    locations = {file.location for file in files}
    for old in unfinished:
        work = waiting.pop((old.location, old.stamp), None) if old.stamp else None
        if work and old.shard_count == len(work.shards) and still_holds(old, work.file):
            work.stored = old
        else:
            plan.removed.append(old)
        if old.location not in locations:
            _log.warning("%s went away before it was counted whole, and is left out", old.location)


def _changes(before: dict[str, Any] | None, bound: BoundJob) -> str:
    if not before:
        return ""
    now = stored_options(bound)
    # A folder that is older than an option was made with that option's default.
    before = before | {n: now[n] for n in now if n not in before and bound.options.is_default(n)}
    names = ["job"] if before["job"] != now["job"] else dict.fromkeys([*before, *now])
    return "; ".join(
        f"{name} was {json.dumps(before.get(name))} and is {json.dumps(now.get(name))}"
        for name in names
        if before.get(name) != now.get(name)
    )


def _settle_the_missing(
    plan: Plan,
    matches: Matches,
    options: RunOptions,
    store: Store,
    *,
    is_overwriting: bool,
) -> None:
    """Results that can never be computed again go only when the user says so."""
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
            f"{options.out} holds results of input that is gone: {gone}. "
            "Keep them with --missing keep, or remove them with --missing drop."
        )
    elif damaged := [old.location for old in matches.gone if not store.is_intact(old)]:
        raise DataError(
            f"the stored rows of {some_of(damaged)} are missing or damaged, and that input is "
            f"gone. Restore {options.out} from a backup."
        )
    else:
        plan.kept_without_input = matches.gone


def _file_work(bound: BoundJob, files: Sequence[InputFile], *, is_proven: bool) -> list[FileWork]:
    options = bound.options
    if options.head is None:
        threads = 1 if all(file.is_tiny for file in files) else options.workers
        layouts = map_in_threads(lambda file: layout_of(bound, file), files, threads)
    else:
        layouts = _first_rows(bound, files, options.head)
    pairs = list(zip(files, layouts, strict=False))
    if not is_proven:  # else stored results have shown that these options fit the data
        checks.check_columns_exist(bound, pairs)
    if options.head is None:
        shards = Selection(bound.job, bound.metrics).choice.narrowed(
            pairs, draws_units=not options.unique_by
        )
    else:
        shards = [list(map(Narrowed, layout.shards)) for layout in layouts]
    return [
        FileWork(
            file, own, checks.declared_schema(bound, file, layout), bound.spec.revision_of(file)
        )
        for (file, layout), own in zip(pairs, shards, strict=True)
    ]


def layout_of(bound: BoundJob, file: InputFile) -> Layout:
    layout = file.format.layout(file, one_shard=bound.spec.reads_files_whole)
    waits = _waits_for_lines(bound, file)
    return layout._replace(shards=[shard._replace(whole_lines=waits) for shard in layout.shards])


def _waits_for_lines(bound: BoundJob, file: InputFile) -> bool:
    """A ledger's logs may be live. One that has been compressed is not."""
    return bound.options.is_ledger and not file.compression


def _first_rows(bound: BoundJob, files: Sequence[InputFile], left: int) -> list[Layout]:
    """The layouts of as many files as it takes to give that many rows, cut to fit."""
    layouts = []
    for file in files:
        layout, shards = layout_of(bound, file), list[Shard]()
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
