"""A log that is trimmed at its head is stored as a chain of files, each of which follows one.

The stored version stays as it is, since the rows that were trimmed can never be computed again. The
trimmed log is a new stored file, which has results and line hashes only for what it has gained.
"""

from collections.abc import Sequence

from tokmill.runner.store.line_hashes import LineStore, StoredLines
from tokmill.runner.store.manifest import StoredFile
from tokmill.runner.store.store import Store


class Lineages:
    """Files are linked by their contents, so a link outlasts computing either of them again."""

    def __init__(self, stored: Sequence[StoredFile], store: Store) -> None:
        self._lines = LineStore(store)
        self._by_hash = {old.contents.hash: old for old in stored if old.contents}
        self._follower_by_hash = {}
        for old in sorted(stored, key=lambda old: old.id):
            if old.overlap and old.overlap.follows:
                self._follower_by_hash[old.overlap.follows] = old

    def follower_of(self, old: StoredFile) -> StoredFile | None:
        return self._follower_by_hash.get(old.contents.hash) if old.contents else None

    def from_on(self, old: StoredFile) -> list[StoredFile]:
        """Return this file and all that follow it, in order."""
        chain = {old: None}
        while (follower := self.follower_of(old)) and follower not in chain:
            chain[follower] = None
            old = follower
        return list(chain)

    def lines_of(self, old: StoredFile) -> StoredLines | None:
        """Return the lines that a file had, or None if their hashes are not to be had."""
        return self.lines_of_chain([old])

    def lines_of_chain(self, chain: Sequence[StoredFile]) -> StoredLines | None:
        """Return the lines of the first of these files, and then those that the others gained."""
        pieces = self._overlapping_lines(chain[0])
        for old in chain:
            lines = self._lines.own_lines(old)
            if lines is None:
                return None
            pieces.append(lines)
        return StoredLines.joined(pieces)

    def _overlapping_lines(self, old: StoredFile) -> list[StoredLines]:
        """Return the lines of a file's overlap, as far as the files before it have them."""
        pieces: list[StoredLines] = []
        wanted = old.overlap.rows if old.overlap else 0
        met = {old}
        while wanted and old.overlap and old.overlap.follows in self._by_hash:
            old = self._by_hash[old.overlap.follows]
            lines = None if old in met else self._lines.own_lines(old)
            if lines is None:
                break
            met.add(old)
            pieces.insert(0, lines.last(wanted))
            wanted -= len(pieces[0].hashes)
        return pieces
