"""These twins screen one row for added tokens, and put the tokens' ids back among the others.

`tokens` maps the bytes of each added token to its outcome and its round.
"""

import itertools
from typing import NamedTuple

from tests.naive.splitting import hashed_slots

# These outcomes stand in place of a token's id.
NEEDS_PYTHON = -1
STAYS_TEXT = -2

# These stand in place of a combining class.
TAKES = 253
JOINS = 254
MAY_CHANGE = 255

LONGEST_PREFIX = 8


def prefix_slots(tokens, slot_count):
    """Return the slots of the tokens' prefixes, which are as long as the shortest token allows."""
    size = min([LONGEST_PREFIX, *map(len, tokens)])
    prefixes = [int.from_bytes(token[:size], "little") for token in tokens]
    return hashed_slots(prefixes, slot_count)


def may_be_normalized(text, combining_classes):
    """Say whether a normal form might change the text. A character that is not listed has 0."""
    classes = [combining_classes.get(character, 0) for character in text]
    for left, right in itertools.pairwise(classes):
        are_marks_out_of_order = 0 < right < left < TAKES
        if are_marks_out_of_order or (left, right) == (TAKES, JOINS):
            return True
    return MAY_CHANGE in classes


class Screened(NamedTuple):
    stretches: list[bytes]
    ids: list[int]  # of the tokens between the stretches


def screen(row, tokens, dropped_bytes, combining_classes):
    """Cut a row at its added tokens, the leftmost and longest first. None means NEEDS_PYTHON."""
    if set(row) & set(dropped_bytes) or may_be_normalized(row.decode(), combining_classes):
        return None
    stretches = [b""]
    ids = []
    at = 0
    while at < len(row):
        longest = max(tokens_at(row, at, tokens), key=len, default=None)
        if longest is None:
            stretches[-1] += row[at : at + 1]
            at += 1
            continue

        rounds = set()
        for inside in range(at, at + len(longest)):
            rounds.update(tokens[token].round for token in tokens_at(row, inside, tokens))
        outcome = tokens[longest].outcome
        if outcome == NEEDS_PYTHON or len(rounds) > 1:
            return None
        if outcome == STAYS_TEXT:
            stretches[-1] += longest
        else:
            ids.append(outcome)
            stretches.append(b"")
        at += len(longest)
    return Screened(stretches, ids)


def tokens_at(row, at, tokens):
    return [token for token in tokens if row.startswith(token, at)]


def with_prefixes(stretches, prefixes_first, prefixes_later, prefixes_blanks):
    """Put a blank before those of a row's stretches that get one. An empty one never does."""
    prefixed = []
    for number, stretch in enumerate(stretches):
        gets_blank = prefixes_first if number == 0 else prefixes_later
        if not stretch or (stretch.startswith(b" ") and not prefixes_blanks):
            gets_blank = False
        prefixed.append(b" " + stretch if gets_blank else stretch)
    return prefixed


def interleave(id_lists, extra_id_lists):
    interleaved = []
    for ids, extra_ids in zip(id_lists, extra_id_lists, strict=True):
        interleaved += ids + extra_ids
    return interleaved
