"""This module decides what a ledger makes of the files that match no stored one.

Such a file is new, or a copy of lines that were counted, or a log that was trimmed and goes on, or
a correction. It is compared only with lines that are stored. So if it starts among lines that this
run has yet to count, it *waits* for the next plan.
"""

import collections
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from tokmill.inputs.files import InputFile, partitions_of
from tokmill.runner.ledger import corrections, documents, healing, overlaps, waiting
from tokmill.runner.ledger.alignment import Alignment
from tokmill.runner.ledger.evidence import LogToday
from tokmill.runner.ledger.identity import Identities, MeasuredRows
from tokmill.runner.ledger.lineage import Lineages
from tokmill.runner.ledger.matching import Matches
from tokmill.runner.ledger.memory import Changes, Copy, FolderMemory
from tokmill.runner.ledger.overlaps import Finding
from tokmill.runner.ledger.suspects import OpeningLines, Suspects, is_same_log
from tokmill.runner.options import RunOptions
from tokmill.runner.store.line_hashes import StoredLines
from tokmill.runner.store.manifest import Overlap, StoredFile
from tokmill.runner.store.store import Store

_LINES_THAT_TELL = 4


@dataclass
class Settlement:
    """This says which of today's files count, and from which row. The keys are locations."""

    files: list[InputFile]
    overlaps: dict[str, Overlap] = field(default_factory=dict)
    copies: dict[str, Copy] = field(default_factory=dict)
    waiting: set[str] = field(default_factory=set)
    # These two are as in `FolderMemory`.
    unsettled: Changes | None = None
    settled: Changes | None = None


class Settler:
    """A settler makes one settlement, and notes the corrections in `matches`.

    Results whose lines are nowhere have expired, and stay in `matches.gone`.
    """

    def __init__(
        self,
        options: RunOptions,
        store: Store,
        stored: Sequence[StoredFile],
        matches: Matches,
        measured: MeasuredRows,
    ) -> None:
        self._corrected = options.corrected
        self._stored = stored
        self._matches = matches
        self._memory = FolderMemory.of(store)
        self._identities = Identities(options, measured)
        self._lineages = Lineages(stored, store)
        self._settlement = Settlement([])
        # By location, these are the stored files that a file starts with, but cannot extend.
        self._outgrown: dict[str, StoredFile] = {}
        self._extended: set[StoredFile] = set()  # Their logs gain lines in this plan.
        self._gone: set[StoredFile] = set()
        # These findings are weak, so any other log has the first claim to the same stored file.
        self._last_resorts: list[tuple[InputFile, Finding]] = []

    def settle(self, files: Sequence[InputFile]) -> Settlement:
        matches = self._matches
        settlement = self._settlement
        if not self._memory:
            healing.remove_doubles(files, matches, self._lineages, self._identities)
        self._unmatch_followed_files()
        doubtful = self._take_doubtful_matches(files)
        unmatched = [file for file in files if file.size and not matches.earlier(file)]
        if self._stored or self._memory:
            self._settle_unmatched(unmatched, files)
        left_out = settlement.copies.keys() | settlement.waiting
        explained = {*left_out, *settlement.overlaps, *matches.replaced}
        for location, old in doubtful.items():
            if location in explained:
                matches.gone.append(old)
            else:
                matches.grown[location] = old
        for location, old in (matches.same | matches.grown).items():
            if old.overlap:
                settlement.overlaps[location] = old.overlap
        settlement.files = [file for file in files if file.location not in left_out]
        return settlement

    def _unmatch_followed_files(self) -> None:
        """A stored file that another follows cannot grow, since that may have the same lines."""
        for location, old in list(self._matches.grown.items()):
            if self._lineages.follower_of(old):
                del self._matches.grown[location]
                self._matches.gone.append(old)
                self._outgrown[location] = old

    def _take_doubtful_matches(self, files: Sequence[InputFile]) -> dict[str, StoredFile]:
        """Any log may start with a stored file of a few heartbeats, so that is a last resort."""
        doubtful = {}
        for file in files:
            old = self._matches.grown.get(file.location)
            if not old or (old.location == file.location and not old.is_gone):
                continue
            counted = self._lineages.lines_of(old)
            if counted is None or len(counted.telling) >= _LINES_THAT_TELL:
                continue
            if not self._identities.among(file, np.arange(len(counted.hashes))):
                doubtful[file.location] = self._matches.grown.pop(file.location)
        return doubtful

    def _settle_unmatched(self, unmatched: list[InputFile], files: Sequence[InputFile]) -> None:
        matches = self._matches
        self._gone = set(matches.gone)
        self._extended = set(matches.grown.values())
        logs = [file for file in unmatched if file.format.can_grow]
        opening_lines = OpeningLines.of(logs)
        changed = self._note_changes(has_new_lines=bool(opening_lines.by_location))
        if not unmatched:
            return
        redundant = set(matches.redundant)
        suspects = Suspects([old for old in self._stored if old not in redundant], changed)
        holders = self._holders_of(opening_lines, changed - redundant) if logs else {}
        for file in unmatched:
            if not file.format.can_grow:
                self._settle_rewritten(file, suspects.at(file.location))
            elif file.location in opening_lines.by_location:
                first_line = int(opening_lines.by_location[file.location][0])
                others = [*holders[file.location], *suspects.by_first_line(file, first_line)]
                others += suspects.by_family(file)
                if self._memory and file.location in self._memory.copies:
                    others += suspects.at(self._memory.copies[file.location].original)
                self._settle_log(self._log_of(file), suspects.by_name(file), others)
            elif documents.is_document(file):
                self._settle_document(file, suspects, files)
        self._hold_back(opening_lines, files, changed)
        for file, finding in self._last_resorts:
            if file.location not in self._settlement.waiting:
                self._apply(self._log_of(file), finding)

    def _log_of(self, file: InputFile) -> LogToday:
        return LogToday(file, self._identities)

    def _note_changes(self, *, has_new_lines: bool) -> set[StoredFile]:
        """Return the stored files that have gone, moved or been added lately."""
        matches = self._matches
        settlement = self._settlement
        changed = {old for old in matches.gone if not old.is_gone}
        for location, old in (matches.same | matches.grown).items():
            if old.location != location:
                changed.add(old)
        after_id = max((old.id for old in self._stored), default=0)
        unsettled = self._memory.unsettled if self._memory else None
        if unsettled:
            after_id = unsettled.after_id
            changed |= unsettled.among(self._stored)
        if changed or unsettled or has_new_lines:
            settlement.unsettled = Changes(sorted(old.id for old in changed), after_id)
        settlement.settled = self._memory.settled if self._memory else None
        return changed | settlement.settled.among(self._stored) if settlement.settled else changed

    def _holders_of(
        self, opening_lines: OpeningLines, changed: set[StoredFile]
    ) -> dict[str, list[StoredFile]]:
        """Return, by location, the changed files that have some of that log's first lines."""
        holders = collections.defaultdict(list)
        for old in sorted(changed, key=lambda old: old.id):
            if counted := self._lineages.lines_of(old):
                for location in opening_lines.found_in(counted.hashes):
                    holders[location].append(old)
        return holders

    def _settle_rewritten(self, file: InputFile, namesakes: Sequence[StoredFile]) -> None:
        """A file that cannot be appended to has no lines to tell new rows from corrected ones."""
        for old in namesakes:
            if old in self._gone:
                corrections.check_correction(file, old, self._corrected)
                self._replace(file, old)

    def _settle_document(
        self, file: InputFile, suspects: Suspects, files: Sequence[InputFile]
    ) -> None:
        """A list may have grown. Any other new version is harmless only if its rows have keys."""
        by_name = suspects.by_name(file)
        for old in by_name:
            if documents.has_all_items_of(file, old) and self._take_for(file, old, files):
                self._matches.grown[file.location] = old
                return
        namesakes = [old for old in suspects.at(file.location) if old in self._gone]
        is_named = corrections.is_named(file, self._corrected)
        if namesakes and (is_named or not self._identities.has_keys(file)):
            self._settle_rewritten(file, namesakes)

    def _take_for(self, file: InputFile, old: StoredFile, files: Sequence[InputFile]) -> bool:
        """Free a stored file for the list that has grown from it. A backup of it is then a copy."""
        matches = self._matches
        if old in self._gone:
            self._gone.remove(old)
            matches.gone.remove(old)
            return True
        backup = next((other for other in files if matches.same.get(other.location) is old), None)
        if not (backup and self._identities.in_first_rows(backup)):
            return False
        del matches.same[backup.location]
        self._settlement.copies[backup.location] = Copy(backup.stamp, file.location)
        return True

    def _settle_log(
        self, log: LogToday, by_name: Sequence[StoredFile], others: Sequence[StoredFile]
    ) -> None:
        file = log.file
        if outgrown := self._outgrown.get(file.location):
            self._apply(log, self._after_outgrown(log, outgrown))
            return
        partitions = partitions_of(file.location).items()
        suspects = [
            old
            for old in dict.fromkeys([*by_name, *others])
            if partitions <= partitions_of(old.location).items()
        ]
        if not suspects:
            return
        finding = max(self._overlaps(log, suspects), key=_strength, default=None)
        if finding and corrections.overrules_trim(log, finding, self._corrected):
            finding = None if self._is_correction(log, by_name) else finding
        elif not (finding or self._is_correction(log, by_name)):
            forks = (overlaps.find_fork(log, old, self._lineages) for old in suspects)
            finding = max(filter(None, forks), key=_strength, default=None)
        if finding and finding.is_weak:
            self._last_resorts.append((file, finding))
        elif finding:
            self._apply(log, finding)

    def _overlaps(self, log: LogToday, suspects: Sequence[StoredFile]) -> Iterator[Finding]:
        for old in suspects:
            is_gone = old in self._gone
            finding = overlaps.find_overlap(log, old, self._lineages, is_gone=is_gone)
            was_here = is_gone and not old.is_gone and old.location == log.file.location
            if finding and was_here and corrections.is_edit_in_place(log, finding):
                continue
            if not finding and is_gone and is_same_log(old, log.file):
                finding = overlaps.find_survivors(log, old, self._lineages)
            if finding and not self._repeats_later_version(log, finding, suspects):
                yield finding

    def _repeats_later_version(
        self, log: LogToday, finding: Finding, suspects: Sequence[StoredFile]
    ) -> bool:
        """Say whether rows that seem new were counted when the log had outlived that chain."""
        for old in suspects:
            is_later = old.id > finding.chain[-1].id and old.location == log.file.location
            counted = self._lineages.lines_of(old) if is_later and old.overlap else None
            if counted and old in self._gone:
                telling = log.telling_rows(counted)
                if log.has_measured(telling[telling >= finding.place.rows]):
                    return True
        return False

    def _after_outgrown(self, log: LogToday, old: StoredFile) -> Finding:
        """The log is known to start with all of the stored file, whatever its rows are like."""
        chain = self._lineages.from_on(old)
        counted = self._lineages.lines_of_chain(chain)
        own = self._lineages.lines_of(old)
        if counted is None or own is None:  # They are damaged, for which the run is refused.
            return Finding(chain, Alignment(0, len(log.lines)), goes_on=False)
        return overlaps.along_chain(log, chain, counted, least_rows=len(own.hashes))

    def _is_correction(self, log: LogToday, by_name: Sequence[StoredFile]) -> bool:
        """Refuse a log that was edited, or let it replace the stored one."""
        file = log.file
        for old in by_name:
            if self._lineages.follower_of(old):
                continue
            counted = self._lineages.lines_of(old)
            if old not in self._gone:
                corrections.check_is_no_edit_of_moved(log, old, counted)
                continue
            if not (
                corrections.is_edit_of(log, old, counted)
                or self._is_corrected_throughout(log, old, counted)
            ):
                continue
            lost_lines = corrections.lines_lost(log, old, counted)
            corrections.check_correction(file, old, self._corrected, lost_lines)
            self._replace(file, old)
            overlap = old.overlap and counted and corrections.overlap_after_edit(log, old, counted)
            if overlap:
                self._settlement.overlaps[file.location] = overlap
            return True
        return False

    def _is_corrected_throughout(
        self, log: LogToday, old: StoredFile, counted: StoredLines | None
    ) -> bool:
        if old.is_gone or old.location != log.file.location:
            return False
        named_before = self._memory.corrected if self._memory else []
        return corrections.is_corrected_throughout(log, counted, self._corrected, named_before)

    def _replace(self, file: InputFile, old: StoredFile) -> None:
        self._matches.replace({file.location: old})
        self._gone.remove(old)
        self._extended.add(old)

    def _apply(self, log: LogToday, finding: Finding) -> None:
        file = log.file
        settlement = self._settlement
        last = finding.chain[-1]
        assert last.contents
        if not finding.goes_on and finding.place.rows == len(log.lines):
            settlement.copies[file.location] = Copy(file.stamp, finding.chain[0].location)
        elif finding.goes_on and last in self._extended:
            settlement.waiting.add(file.location)
        else:
            follows = last.contents.hash if finding.goes_on else None
            overlap = Overlap(finding.place.rows, int(log.lines[0]), follows)
            settlement.overlaps[file.location] = overlap
            if finding.goes_on:
                self._extended.add(last)

    def _hold_back(
        self, opening_lines: OpeningLines, files: Sequence[InputFile], changed: set[StoredFile]
    ) -> None:
        """Let each log that seems new wait, if it starts within one that is gaining lines now."""
        settlement = self._settlement
        matches = self._matches
        settled = {*settlement.overlaps, *settlement.copies, *settlement.waiting, *matches.replaced}
        new = {}
        gaining = []
        for file in files:
            is_unmatched = file.location in opening_lines.by_location
            if is_unmatched and file.location not in settled:
                new[file.location] = self._log_of(file)
            has_grown = matches.grown.get(file.location) in changed and file.format.can_grow
            if has_grown or (is_unmatched and file.location not in settlement.copies):
                gaining.append(file)
        settlement.waiting |= waiting.starting_within(new, gaining, opening_lines)


def _strength(finding: Finding) -> tuple[bool, int]:
    return not finding.is_weak, finding.place.rows
