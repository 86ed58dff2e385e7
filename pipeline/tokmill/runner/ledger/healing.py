"""A folder that has no memory was never searched for copies, so it may have counted some twice."""

import collections
from collections.abc import Sequence

from tokmill.inputs.files import InputFile, partitions_of
from tokmill.runner.ledger.alignment import common_start
from tokmill.runner.ledger.identity import Identities
from tokmill.runner.ledger.lineage import Lineages
from tokmill.runner.ledger.matching import Matches
from tokmill.runner.store.manifest import StoredFile


def remove_doubles(
    files: Sequence[InputFile], matches: Matches, lineages: Lineages, identities: Identities
) -> None:
    """Make each stored file redundant whose identified rows are all another's too.

    One of the two must still have its input, since only that shows what their rows are like.
    """
    inputs = {old: file for file in files if (old := matches.earlier(file))}
    by_start = collections.defaultdict(list)
    for old in [*inputs, *matches.gone]:
        by_start[old.contents if old.first_line is None else old.first_line].append(old)
    for alike in by_start.values():
        if len(alike) < 2 or not any(old in inputs for old in alike):
            continue
        originals: list[StoredFile] = []
        for old in sorted(alike, key=lambda old: (-_size_of(old), old not in inputs)):
            for original in originals:
                file = inputs.get(old) or inputs.get(original)
                if file and _is_within(old, original, lineages) and identities.in_first_rows(file):
                    matches.make_redundant(old)
                    break
            else:
                originals.append(old)


def _size_of(old: StoredFile) -> int:
    return old.contents.size if old.contents else 0


def _is_within(old: StoredFile, other: StoredFile, lineages: Lineages) -> bool:
    if partitions_of(old.location) != partitions_of(other.location) or not old.has_contents:
        return False
    if old.contents == other.contents:
        return True
    lines = lineages.lines_of(old)
    other_lines = lineages.lines_of(other)
    if lines is None or other_lines is None:
        return False
    return common_start(lines.hashes, other_lines.hashes) == len(lines.hashes)
