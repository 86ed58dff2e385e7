"""A plan says what a run computes, reuses and removes. Planning writes nothing, and may refuse."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from tokmill.base.array_types import I64
from tokmill.base.errors import DataError
from tokmill.inputs import column_types
from tokmill.inputs.batch import FILE_COLUMNS, Batch
from tokmill.inputs.choosing.choice import Narrowed
from tokmill.inputs.contents import Contents, line_hashes_of
from tokmill.inputs.files import MANIFEST, InputFile, partitions_of, with_unique_names
from tokmill.inputs.finding.search import FileSearch
from tokmill.inputs.format import LinePosition, Shard
from tokmill.runner import checks, column_checks, corrected_rows, layouts
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.job import Job
from tokmill.runner.ledger import copies, matching
from tokmill.runner.ledger.identity import MeasuredRows
from tokmill.runner.ledger.matching import Matches
from tokmill.runner.ledger.memory import Copy, FolderMemory, Trail
from tokmill.runner.ledger.rules import job_for_folder, rules_for
from tokmill.runner.restating import planning
from tokmill.runner.selection import Selection
from tokmill.runner.spec import EarlierRun, Inputs, Spec
from tokmill.runner.store.manifest import Overlap, StoredFile
from tokmill.runner.store.setting_keys import SettingKey
from tokmill.runner.store.store import Store
from tokmill.runner.stored_options import replaces_results

_log = logging.getLogger(__name__)


@dataclass
class FileWork:
    """These are the shards of one file that a run must have computed."""

    file: InputFile
    shards: list[Narrowed]
    declared_schema: pa.Schema
    revision: str
    start: Contents | None = None  # what the file was found to start with
    replaces: StoredFile | None = None  # stays until this one is complete
    stored: StoredFile | None = None  # holds the shards that are committed
    overlap: Overlap | None = None  # the first rows, which are not to be counted again

    def remaining(self) -> list[Narrowed]:
        committed = self.stored.shards if self.stored else {}
        return [narrowed for narrowed in self.shards if narrowed.shard.number not in committed]


@dataclass
class Plan:
    bound: BoundJob
    memory: FolderMemory  # as it is to be stored
    inputs: Sequence[InputFile] = ()  # today's files, under the names that their rows have
    has_inputs: bool = True
    has_new_groups: bool = False  # The last run into the folder had others.
    has_waiting_files: bool = False  # If so, another plan must follow once this is carried out.
    work: list[FileWork] = field(default_factory=list)
    # Results that are reused for a file which has a new location, name or stamp, or is back.
    moved: list[tuple[StoredFile, InputFile]] = field(default_factory=list)
    removed: list[StoredFile] = field(default_factory=list)
    kept_without_input: list[StoredFile] = field(default_factory=list)
    # The line hashes of logs that were counted before their folder was a ledger.
    new_line_hashes: list[tuple[StoredFile, I64]] = field(default_factory=list)


def check_inputs(job: Job) -> None:
    """Refuse inputs and columns that do not exist. This is the quick part of what a run refuses."""
    out = job.options.out
    if out and (out / MANIFEST).is_file():
        from tokmill.runner.store.folder import OutputFolder  # its lock takes a while to import

        try:
            with contextlib.closing(OutputFolder(out)) as folder:
                job = job_for_folder(job, folder)
        except DataError:  # The run says what is wrong with the folder, and stops no other job.
            return
    if rules_for(job.options).may_outlive_inputs:  # so its files, or its columns, may be gone
        return
    if planning.folder_among_inputs(job):
        return
    files = _find_inputs(job, counted=None, trails={})
    bound = _bind(job, Inputs(files), EarlierRun())
    column_checks.check_columns_exist(
        bound, ((file, layouts.layout_of(bound, file)) for file in files)
    )


def make_plan(job: Job, store: Store) -> Plan:
    stored = store.files()
    folder_options = store.setting(SettingKey.OPTIONS)
    earlier_options = folder_options if stored else None
    saved_state = store.setting(SettingKey.SAVED_STATE) if stored else None
    was_trial = earlier_options is not None and earlier_options["head"] is not None
    usable = [] if was_trial else stored  # a trial is never built on

    counted = [old for old in usable if old.is_complete]
    memory = FolderMemory.of(store)
    trails = dict(memory.trails) if memory and job.options.is_ledger else {}
    listed = _find_inputs(job, counted if folder_options else None, trails)
    stamps = {(old.location, old.stamp) for old in counted if not old.is_gone}
    earlier = EarlierRun(None if job.options.overwrite else earlier_options, saved_state)
    measuring = functools.partial(_measuring, job, earlier)
    known = memory.copies if memory else None
    left_out = copies.find_copies(listed, job.options, known, stamps, measuring)
    files = [file for file in listed if file.location not in left_out]

    bound = _bind_with_previews(job, files, earlier)
    is_overwriting = replaces_results(bound, earlier_options)
    if not is_overwriting:
        bound = dataclasses.replace(bound, earlier=planning.statements_of(usable))
    plan = _Planner(bound, store, left_out).plan(files, usable, is_overwriting=is_overwriting)
    plan.has_inputs = bool(listed)
    plan.memory.trails = trails
    plan.memory.corrected = memory.corrected if memory else []
    if was_trial:
        plan.removed += stored
    if earlier_options:
        plan.has_new_groups = planning.has_new_groups(bound, earlier_options)
        planning.warn_of_new_zone(bound, earlier_options, plan.kept_without_input)
    return plan


def _find_inputs(
    job: Job, counted: Sequence[StoredFile] | None, trails: dict[str, Trail]
) -> list[InputFile]:
    options = job.options
    preflight = job.preflight()
    wanted = FileSearch(
        preflight.formats,
        options.input_format,
        own_paths=[path for path in (options.out, options.csv, options.prometheus) if path],
        reads_twice=bool(options.out or options.scheduler or preflight.previews_rows),
        is_data=preflight.is_data,
    )
    return rules_for(options).find_inputs(wanted, counted, trails)


def _bind(job: Job, inputs: Inputs, earlier: EarlierRun) -> BoundJob:
    spec = job.bind(inputs, earlier)
    if job.preflight().metrics is None:  # so the options could not be checked against them before
        checks.check_against_metrics(job, spec.metrics)
    return BoundJob(job, spec)


def _bind_with_previews(job: Job, files: Sequence[InputFile], earlier: EarlierRun) -> BoundJob:
    def previews(spec: Spec) -> list[Iterator[Batch]]:
        return [layouts.preview(BoundJob(job, spec), file) for file in files]

    return _bind(job, Inputs(list(files), previews), earlier)


def _measuring(job: Job, earlier: EarlierRun, files: Sequence[InputFile]) -> MeasuredRows:
    """Few searches for copies need to measure rows, so the job is bound only once one does."""
    bound = functools.cache(lambda: _bind_with_previews(job, files, earlier))
    return lambda file: layouts.measured_rows(bound(), file)


class _Planner:
    """A planner fills in one plan, from today's files and the stored ones."""

    def __init__(self, bound: BoundJob, store: Store, left_out: Mapping[str, Copy]) -> None:
        """`left_out` has the copies that were found among today's files."""
        self._bound = bound
        self._options = bound.options
        self._store = store
        self._rules = rules_for(bound.options)
        self._plan = Plan(bound, FolderMemory(bound.options.is_ledger, dict(left_out)))
        self._overlaps: Mapping[str, Overlap] = {}  # by location

    def plan(
        self, files: Sequence[InputFile], stored: Sequence[StoredFile], *, is_overwriting: bool
    ) -> Plan:
        plan = self._plan
        complete = [old for old in stored if old.is_complete]
        matches = matching.match(files, complete, self._options.workers)
        files = self._settle_new_files(files, matches, complete)
        plan.removed += matches.redundant
        self._settle_gone(matches.gone, is_overwriting=is_overwriting)
        files = with_unique_names(files, plan.kept_without_input)
        plan.inputs = files
        if is_overwriting:
            plan.removed += stored
            self._plan_files(files, Matches(), stored=[])
        else:
            self._plan_files(files, matches, stored)
        return plan

    def _settle_new_files(
        self, files: Sequence[InputFile], matches: Matches, stored: Sequence[StoredFile]
    ) -> list[InputFile]:
        """Return the files that count in this plan, and note what the others are."""
        memory = self._plan.memory
        followed = {old.overlap.follows for old in stored if old.overlap}
        matches.drop_gone(
            lambda old: (
                self._rules.is_replaced_by_copy(old, memory.copies)
                and not (old.contents and old.contents.hash in followed)
            )
        )
        measured = functools.partial(layouts.measured_rows, self._bound)
        settlement = self._rules.settle_new_files(files, matches, self._store, stored, measured)
        memory.copies |= settlement.copies
        memory.unsettled = settlement.unsettled
        memory.settled = settlement.settled
        self._plan.has_waiting_files = bool(settlement.waiting)
        self._overlaps = settlement.overlaps
        return settlement.files

    def _settle_gone(self, gone: list[StoredFile], *, is_overwriting: bool) -> None:
        if gone and self._rules.keeps_results_of(gone, self._store, is_overwriting=is_overwriting):
            self._plan.kept_without_input = gone
        else:
            self._plan.removed += gone

    def _plan_files(
        self, files: Sequence[InputFile], matches: Matches, stored: Sequence[StoredFile]
    ) -> None:
        """Decide for each file whether its results are reused, computed or resumed."""
        reused = []
        to_compute = []
        for file in files:
            if old := self._reuse(file, matches):
                reused.append(old)
            else:
                to_compute.append(file)
        # Stored results show that these options fit the data, even if a new file lacks a column.
        is_proven = any(old.is_complete and old.has_contents for old in stored)
        checks_columns = not is_proven or planning.has_unseen_column(self._bound)
        for work in self._work_for(to_compute, checks_columns=checks_columns):
            _note_earlier_version(work, matches)
            self._plan.work.append(work)
        self._check_types_agree(reused)
        self._carry_over(to_compute, matches)
        self._resume(files, [old for old in stored if not old.is_complete])

    def _carry_over(self, files: Sequence[InputFile], matches: Matches) -> None:
        """The stored rows of a file that is computed again are still the same rows."""
        unchanged = matches.same | matches.grown
        by_name = {
            file.name: unchanged[file.location] for file in files if file.location in unchanged
        }
        planning.carry_over(self._bound, self._store, by_name)
        for file in files if self._options.is_ledger else ():
            if old := matches.replaced.get(file.location):
                corrected_rows.carry_over(self._bound, self._store, old, file)

    def _reuse(self, file: InputFile, matches: Matches) -> StoredFile | None:
        """Return a file's stored results, if they stand. A log that has grown gains a shard."""
        grown = matches.grown.get(file.location)
        new_lines_start = grown.last_shard_facts.stopped if grown else None
        can_be_extended = new_lines_start and not self._bound.spec.reads_files_whole
        old = grown if can_be_extended else matches.same.get(file.location)
        if not (old and self._still_holds(old, file)):
            return None
        if _has_moved(old, file):
            self._plan.moved.append((old, file))
        if new_lines_start:
            self._plan.work.append(self._work_for_new_lines(old, file, new_lines_start))
        if self._rules.keeps_line_hashes(file) and not old.has_line_hashes:
            hashes = line_hashes_of(file)
            counted = hashes[: new_lines_start.row] if new_lines_start else hashes
            self._plan.new_line_hashes.append((old, counted))
        return old

    def _still_holds(self, old: StoredFile, file: InputFile) -> bool:
        """Say whether the same contents would again give what is stored, but for `_file`."""
        has_unread_line = old.is_complete and old.last_shard_facts.unread_bytes
        return (
            old.revision == self._bound.spec.revision_of(file)
            and (old.name == file.name or not self._depends_on_file_names())
            and partitions_of(old.location) == partitions_of(file.location)
            and (self._options.on_bad_row == "skip" or old.is_faultless)
            and (not has_unread_line or self._rules.waits_for_whole_lines(file))
            and not planning.needs_input(self._bound, old)
            and old.overlap == self._overlaps.get(file.location)
            and self._store.is_intact(old)
        )

    def _depends_on_file_names(self) -> bool:
        options = self._options
        conditioned = (condition.column for condition in options.where)
        names = (*options.keep, *options.unique_by, *conditioned)
        return bool(options.sample) or any(name in FILE_COLUMNS for name in names)

    def _work_for_new_lines(
        self, old: StoredFile, file: InputFile, start: LinePosition
    ) -> FileWork:
        # A compressed file can be smaller than the part of its text that has been read.
        new_bytes = file.size - start.byte if file.size > start.byte else file.size
        whole_lines = self._rules.waits_for_whole_lines(file)
        shard = Shard(old.shard_count, new_bytes, start=start, whole_lines=whole_lines)
        return FileWork(
            file, [Narrowed(shard)], old.declared_schema, old.revision, old.contents, stored=old
        )

    def _work_for(self, files: Sequence[InputFile], *, checks_columns: bool) -> list[FileWork]:
        """Return the work of computing these files whole."""
        bound = self._bound
        laid_out = layouts.layouts_of(bound, files)
        if checks_columns:
            column_checks.check_columns_exist(bound, laid_out)
        if self._options.head is None:
            choice = Selection(bound.job, bound.metrics).choice
            all_shards = choice.narrowed(laid_out, draws_units=not self._options.unique_by)
        else:
            all_shards = [list(map(Narrowed, layout.shards)) for _, layout in laid_out]
        work = []
        for (file, layout), shards in zip(laid_out, all_shards, strict=True):
            schema = column_checks.declared_schema(bound, file, layout)
            revision = bound.spec.revision_of(file)
            overlap = self._overlaps.get(file.location)
            work.append(FileWork(file, shards, schema, revision, overlap=overlap))
        return work

    def _check_types_agree(self, reused: Sequence[StoredFile]) -> None:
        standing = [*self._plan.kept_without_input, *reused]
        schemas = {old.location: old.declared_schema for old in standing}
        schemas |= {work.file.location: work.declared_schema for work in self._plan.work}
        column_types.common_schema(schemas, or_text=False)  # which raises if there is none

    def _resume(self, files: Sequence[InputFile], unfinished: Sequence[StoredFile]) -> None:
        """Go on with the files that a run left half done, if they are unchanged. Drop the rest."""
        unstarted = {
            (work.file.location, work.file.stamp): work
            for work in self._plan.work
            if not work.stored
        }
        locations = {file.location for file in files}
        for old in unfinished:
            work = unstarted.pop((old.location, old.stamp), None) if old.stamp else None
            if work and old.shard_count == len(work.shards) and self._still_holds(old, work.file):
                work.stored = old
            else:
                self._plan.removed.append(old)
            if old.location not in locations:
                _log.warning(
                    "%s went away before it was counted whole, and is left out", old.location
                )


def _has_moved(old: StoredFile, file: InputFile) -> bool:
    return (
        old.is_gone
        or old.location != file.location
        or old.name != file.name
        or old.stamp != file.stamp
    )


def _note_earlier_version(work: FileWork, matches: Matches) -> None:
    """Note the results that this work replaces, and what its file must still start with."""
    old = matches.earlier(work.file)
    work.replaces = old
    if not old or work.file.location in matches.replaced:
        return
    # A log that was stored with a torn line may now be read only to a point before that.
    if old.last_shard_facts.stopped or not work.file.format.can_grow:
        work.start = old.contents
