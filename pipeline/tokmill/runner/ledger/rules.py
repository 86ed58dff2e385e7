"""A ledger differs from a plain output folder only in the rules of this module."""

import functools
from collections.abc import Mapping, Sequence

from tokmill.base.errors import DataError, UsageError, some_of
from tokmill.inputs import contents
from tokmill.inputs.files import InputFile
from tokmill.inputs.finding.search import FileSearch, find_files
from tokmill.runner.job import Job
from tokmill.runner.ledger import memory, pinning
from tokmill.runner.ledger.identity import MeasuredRows
from tokmill.runner.ledger.matching import Matches
from tokmill.runner.ledger.memory import Copy, Trail
from tokmill.runner.ledger.settling import Settlement, Settler
from tokmill.runner.ledger.strays import Strays
from tokmill.runner.options import RunOptions
from tokmill.runner.store.manifest import StoredFile
from tokmill.runner.store.store import Store


class FolderRules:
    """A plain folder holds the results of today's inputs, and no others."""

    tries = 1  # at a run whose inputs change while it reads them
    may_outlive_inputs = False

    def __init__(self, options: RunOptions) -> None:
        self._options = options

    def find_inputs(
        self, wanted: FileSearch, counted: Sequence[StoredFile] | None, trails: dict[str, Trail]
    ) -> list[InputFile]:
        """List today's files. `counted` has the complete stored files, or is None at first.

        A ledger adds to `trails` what it learns of where its logs are rotated to.
        """
        return find_files(self._options.inputs, wanted)

    def is_replaced_by_copy(self, old: StoredFile, copies: Mapping[str, Copy]) -> bool:
        """Say whether stored results go, since their file is now left out as a copy."""
        return old.location in copies and not old.is_gone

    def settle_new_files(
        self,
        files: Sequence[InputFile],
        matches: Matches,
        store: Store,
        stored: Sequence[StoredFile],
        measured: MeasuredRows,
    ) -> Settlement:
        """Decide which results the unmatched files replace, and which of their rows count."""
        matches.replace_by_location(files)
        return Settlement(list(files))

    def keeps_results_of(
        self, gone: Sequence[StoredFile], store: Store, *, is_overwriting: bool
    ) -> bool:
        """Say whether the results of these files, whose input is gone, stay. Or refuse the run.

        They can never be computed again, so they go only when the user says so.
        """
        if self._options.missing == "drop":
            return False
        if is_overwriting:
            raise DataError(
                f"--overwrite would lose the results of input that is gone: {_listed(gone)}. "
                "Give another folder to --out, or give them up with --missing drop."
            )
        self._check_can_keep(gone, store)
        return True

    def _check_can_keep(self, gone: Sequence[StoredFile], store: Store) -> None:
        raise DataError(
            f"{self._options.out} holds results of input that is gone: {_listed(gone)}. "
            "Keep them with --missing keep, or remove them with --missing drop."
        )

    def waits_for_whole_lines(self, file: InputFile) -> bool:
        """Say whether a half-written last line is left for the next run, or is a bad row."""
        return False

    def keeps_line_hashes(self, file: InputFile) -> bool:
        """Say whether a hash of each line is stored, to tell a correction from a new log later."""
        return False


class Ledger(FolderRules):
    """A ledger keeps the results of logs that have expired, and counts each of their rows once.

    Its logs may be live: they can grow, and be rotated, copied or compressed, even during a run.
    """

    tries = 5
    may_outlive_inputs = True

    def find_inputs(
        self, wanted: FileSearch, counted: Sequence[StoredFile] | None, trails: dict[str, Trail]
    ) -> list[InputFile]:
        inputs = self._options.inputs
        oldest_first = sorted(counted or (), key=lambda old: old.id)
        last_by_location = {old.location: old for old in oldest_first}

        def has_contents_of(file: InputFile, location: str) -> bool:
            old = last_by_location.get(location)
            if not (old and old.contents and old.has_contents):
                return False
            return contents.starts_with(file, old.contents)

        def strays(listed: list[InputFile]) -> list[InputFile]:
            return Strays(self._options, wanted, listed, trails).find(oldest_first)

        # All that was counted of such a log may lie elsewhere by now.
        followed_logs = {trail.log for trail in trails.values() if trail.is_followed}
        wanted = wanted._replace(
            strays=strays,
            is_ledger=True,
            counted=None if counted is None else followed_logs.union(last_by_location),
            has_contents_of=has_contents_of,
        )
        files = find_files(inputs, wanted)
        if any(file.is_stream for file in files):
            raise UsageError(
                "a ledger (--missing keep) knows rows by their files, so it cannot read a pipe or "
                "a table in memory. Save the rows to a file."
            )
        list_again = functools.partial(find_files, inputs, wanted._replace(is_quiet=True))
        return pinning.pinned(files, list_again)

    def is_replaced_by_copy(self, old: StoredFile, copies: Mapping[str, Copy]) -> bool:
        """If the file has changed since, its old rows have expired, and stay."""
        found = copies.get(old.location)
        is_in_place = found and old.stamp and found.stamp == old.stamp
        return bool(is_in_place and not old.is_gone and not old.overlap)

    def settle_new_files(
        self,
        files: Sequence[InputFile],
        matches: Matches,
        store: Store,
        stored: Sequence[StoredFile],
        measured: MeasuredRows,
    ) -> Settlement:
        return Settler(self._options, store, stored, matches, measured).settle(files)

    def _check_can_keep(self, gone: Sequence[StoredFile], store: Store) -> None:
        if damaged := [old for old in gone if not store.is_intact(old)]:
            raise DataError(
                f"the stored rows of {_listed(damaged)} are missing or damaged, and that input is "
                f"gone. Restore {self._options.out} from a backup."
            )

    def waits_for_whole_lines(self, file: InputFile) -> bool:
        return not file.compression  # a log that has been compressed is no longer written to

    def keeps_line_hashes(self, file: InputFile) -> bool:
        return file.format.can_grow


def rules_for(options: RunOptions) -> FolderRules:
    return Ledger(options) if options.is_ledger else FolderRules(options)


def job_for_folder(job: Job, store: Store) -> Job:
    """Return the job as it must run in this folder: a ledger stays one until `--missing drop`."""
    options = job.options
    if options.missing != "fail" or not (options.out and memory.is_ledger(store, options.out)):
        return job
    if options.head or options.sample:
        flag = "--head" if options.head else "--sample"
        raise UsageError(
            f"{options.out} is a ledger, and {flag} is for trials. Run it without --out."
        )
    return options.replaced(missing="keep").job()


def _listed(files: Sequence[StoredFile]) -> str:
    return some_of(file.location for file in files)
