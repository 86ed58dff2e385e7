"""The screen prepares rows without Python: it cuts out added tokens and adds prefixes.

A row that needs more is only marked. Few do.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tokmill.base.array_types import I64, U8, U32
from tokmill.base.columns import TextRows
from tokmill.bpe.kernels.utf8 import code_point
from tokmill.jit.arrays import Bundle, Text
from tokmill.jit.hashing import mix, slot_of
from tokmill.jit.intrinsics import (
    BLOCK_BYTES,
    bytes_between,
    bytes_equal,
    copy,
    prefetch,
    shift_down,
    text_block,
    text_word,
    trailing_zeros,
    without_lowest_bit,
)
from tokmill.jit.kernel import entry_point, inlined, kernel

# These stand in place of a combining class. The normal form may replace or absorb a character that
# MAY_CHANGE. It absorbs one that JOINS only after one that TAKES, as with Bengali's vowel signs.
TAKES = 253
JOINS = 254
MAY_CHANGE = 255

# These stand in place of a token's id. NEEDS_PYTHON also stands for a row's number of tokens.
NEEDS_PYTHON = -1
STAYS_TEXT = -2

# Tokens are sought in two rounds: in the raw text, and then in its normal form.
RAW = 1
NORMALIZED = 2

_NO_TOKEN = -1
_PREFIX_SLOTS = 1 << 16
_LONGEST_PREFIX = 8
_BLANK = 0x20
_READ_AHEAD = 2048


class SoughtToken(NamedTuple):
    outcome: int  # the token's id, or NEEDS_PYTHON or STAYS_TEXT
    round: int


class Screen(Bundle):
    token_bytes: U8  # of the added tokens, sorted
    token_starts: I64
    token_ids: I64
    token_rounds: U8
    first_bytes: U8
    prefix_size: int  # at most 8, and no longer than any token
    prefixes: U8  # by `_prefix_slot`: whether a token may start so
    dropped_bytes: U8
    combining_classes: U8  # by code point; empty if there is no normal form
    # A *suspect* is a character whose entry there is not 0, so that the form may change it.
    suspect_leads: U8  # the first and last of each range of bytes that start a suspect
    suspect_starts: U8  # by the little-endian value of two bytes: whether they start one


class StretchLayout(Bundle):
    """A row with `n` added tokens becomes `n + 1` stretches of text, which may be empty."""

    text: U8
    offsets: I64
    ids_after: I64  # by stretch; left as it is for the last of a row
    prefixes_first: bool  # a row's first stretch gets a blank before it
    prefixes_later: bool  # so do its others
    prefixes_blanks: bool  # even one that starts with a blank already


_NO_LAYOUT = StretchLayout(
    text=np.zeros(0, np.uint8),
    offsets=np.zeros(0, np.int64),
    ids_after=np.zeros(0, np.int64),
    prefixes_first=False,
    prefixes_later=False,
    prefixes_blanks=False,
)


def new_screen(
    tokens: Mapping[bytes, SoughtToken], dropped_bytes: bytes, combining_classes: U8
) -> Screen:
    texts = sorted(tokens)
    joined = TextRows.joining(texts)
    suspect_starts = _suspect_starts(combining_classes)
    screen = Screen(
        token_bytes=np.frombuffer(joined.text, np.uint8),
        token_starts=joined.offsets,
        token_ids=np.array([tokens[text].outcome for text in texts], np.int64),
        token_rounds=np.array([tokens[text].round for text in texts], np.uint8),
        first_bytes=np.array(sorted({text[0] for text in texts}), np.uint8),
        prefix_size=min([_LONGEST_PREFIX, *map(len, texts)]),
        prefixes=np.zeros(_PREFIX_SLOTS, np.uint8),
        dropped_bytes=np.frombuffer(dropped_bytes, np.uint8),
        combining_classes=combining_classes,
        suspect_leads=_byte_ranges(np.asarray(suspect_starts.any(axis=0))),
        suspect_starts=suspect_starts.view(np.uint8).ravel(),
    )
    _note_prefixes(screen)
    return screen


def _suspect_starts(combining_classes: U8) -> np.ndarray:
    """Return a table that says at `[second, first]` whether those two bytes start a suspect."""
    first_two_bytes = {chr(code).encode()[:2] for code in np.flatnonzero(combining_classes)}
    table = np.zeros((256, 256), bool)
    for first, second in first_two_bytes:
        table[second, first] = True
    return table


def _byte_ranges(is_member: np.ndarray) -> U8:
    """List the first and last byte of each run of members. The byte 0xFF is never one."""
    starts_and_ends = np.flatnonzero(np.diff(is_member, prepend=False))
    starts_and_ends[1::2] -= 1
    return starts_and_ends.astype(np.uint8)


@inlined
def _prefix_slot(screen: Screen, text: Text, at: int) -> int:
    prefix = text_word(text, at) & shift_down(-1, 64 - 8 * screen.prefix_size)
    return slot_of(mix(prefix), len(screen.prefixes))


@entry_point
def _note_prefixes(screen: Screen) -> None:
    for token in range(len(screen.token_ids)):
        screen.prefixes[_prefix_slot(screen, screen.token_bytes, screen.token_starts[token])] = 1


@inlined
def _any_of(text: Text, at: int, wanted: U8) -> int:
    block, found = text_block(text, at), 0
    for index in range(len(wanted)):
        found |= bytes_equal(block, wanted[index])
    return found


@inlined
def _first_from(screen: Screen, low: int, high: int, depth: int, byte: int) -> int:
    """The first of these tokens whose byte at `depth` is `byte` or more."""
    while low < high:
        middle = (low + high) >> 1
        if screen.token_bytes[screen.token_starts[middle] + depth] < byte:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def _tokens_at(screen: Screen, text: Text, at: int, end: int) -> tuple[int, int]:
    """The longest token that starts at `at`, and the rounds of all that do."""
    longest, rounds, low, high = _NO_TOKEN, 0, 0, len(screen.token_ids)
    # The tokens from `low` to `high` agree with the text so far, and are longer.
    for depth in range(end - at):
        low = _first_from(screen, low, high, depth, text[at + depth])
        high = _first_from(screen, low, high, depth, text[at + depth] + 1)
        if low == high:
            break
        if screen.token_starts[low + 1] - screen.token_starts[low] == depth + 1:
            longest, rounds, low = low, rounds | screen.token_rounds[low], low + 1
    return longest, rounds


@kernel
def _next_token(screen: Screen, text: Text, start: int, end: int) -> tuple[int, int, int]:
    """The start, end and id of the leftmost token. If there is none, it starts at `end`."""
    for block in range(start, end if len(screen.first_bytes) else start, BLOCK_BYTES):
        prefetch(text, min(block + _READ_AHEAD, len(text) - 1))
        starts = _any_of(text, block, screen.first_bytes)
        while starts:
            at, starts = block + trailing_zeros(starts), without_lowest_bit(starts)
            if at >= end or not screen.prefixes[_prefix_slot(screen, text, at)]:
                continue
            token, rounds = _tokens_at(screen, text, at, end)
            if token == _NO_TOKEN:
                continue
            after = at + screen.token_starts[token + 1] - screen.token_starts[token]
            # One pass stands for both rounds, unless tokens of the two overlap.
            for inside in range(at + 1, after):
                if screen.prefixes[_prefix_slot(screen, text, inside)]:
                    rounds |= _tokens_at(screen, text, inside, end)[1]
            return (
                at,
                after,
                NEEDS_PYTHON if rounds == RAW | NORMALIZED else screen.token_ids[token],
            )
    return end, end, STAYS_TEXT


@inlined
def _may_change(screen: Screen, text: Text, at: int, end: int) -> bool:
    """Unicode's quick check, of one character and its order with the next."""
    code, after = code_point(text, at, end)
    own = screen.combining_classes[code]
    if own == 0 or own == MAY_CHANGE or after == end:
        return bool(own == MAY_CHANGE)
    following = screen.combining_classes[code_point(text, after, end)[0]]
    return bool(following == JOINS if own == TAKES else 0 < following < own < TAKES)


@inlined
def _may_be_rewritten(screen: Screen, text: Text, start: int, end: int) -> bool:
    leads = screen.suspect_leads
    for at in range(start, end if len(leads) + len(screen.dropped_bytes) else start, BLOCK_BYTES):
        prefetch(text, min(at + _READ_AHEAD, len(text) - 1))
        block, in_row = text_block(text, at), shift_down(-1, max(0, at + BLOCK_BYTES - end))
        if _any_of(text, at, screen.dropped_bytes) & in_row:
            return True
        if not bytes_between(block, 0x80, 0xFF):
            continue
        starts = 0
        for index in range(0, len(leads), 2):
            starts |= bytes_between(block, leads[index], leads[index + 1]) & in_row
        while starts:
            place = at + trailing_zeros(starts)
            is_suspect = screen.suspect_starts[text_word(text, place) & 0xFFFF]
            if is_suspect and _may_change(screen, text, place, end):
                return True
            starts = without_lowest_bit(starts)
    return False


@kernel
def _screen(screen: Screen, text: Text, offsets: I64, found: I64) -> None:
    for row in range(len(found)):
        at, end = offsets[row], offsets[row + 1]
        found[row] = NEEDS_PYTHON if _may_be_rewritten(screen, text, at, end) else 0
        while at < end and found[row] != NEEDS_PYTHON:
            _, at, id_ = _next_token(screen, text, at, end)
            found[row] = NEEDS_PYTHON if id_ == NEEDS_PYTHON else found[row] + (id_ >= 0)


@inlined
def _add_stretch(layout: StretchLayout, stretch: int, text: Text, is_first: bool) -> None:
    size = layout.offsets[stretch]
    is_prefixed = layout.prefixes_first if is_first else layout.prefixes_later
    if is_prefixed and len(text) and (layout.prefixes_blanks or text[0] != _BLANK):
        layout.text[size], size = _BLANK, size + 1
    copy(text, layout.text[size:])
    layout.offsets[stretch + 1] = size + len(text)


@kernel
def _lay_out(screen: Screen, text: Text, offsets: I64, found: I64, layout: StretchLayout) -> None:
    stretch = 0
    for row in range(len(found)):
        start = at = offsets[row]
        end = start if found[row] == NEEDS_PYTHON else offsets[row + 1]
        last = stretch + max(0, found[row])
        while stretch < last:
            before, at, id_ = _next_token(screen, text, at, end)
            if id_ >= 0:
                _add_stretch(layout, stretch, text[start:before], start == offsets[row])
                layout.ids_after[stretch] = id_
                stretch, start = stretch + 1, at
        _add_stretch(layout, stretch, text[start:end], start == offsets[row])
        stretch += 1


@entry_point
def _either_step(
    screen: Screen, text: Text, offsets: I64, found: I64, layout: StretchLayout
) -> None:
    """They share most of their code, and loading it twice takes as long as encoding 2 MB."""
    if len(layout.offsets):
        _lay_out(screen, text, offsets, found, layout)
    else:
        _screen(screen, text, offsets, found)


def screen_rows(screen: Screen, text: Text, offsets: I64, found: I64) -> None:
    """Set `found[r]` to the number of added tokens that row `r` has, or to NEEDS_PYTHON."""
    _either_step(screen, text, offsets, found, _NO_LAYOUT)


def lay_out_rows(
    screen: Screen, text: Text, offsets: I64, found: I64, layout: StretchLayout
) -> None:
    """Fill `layout` by what `screen_rows` found. A row that needs Python is one empty stretch."""
    _either_step(screen, text, offsets, found, layout)


@entry_point
def interleave(counts: I64, ids: U32, extra_counts: I64, extra_ids: U32, out: U32) -> None:
    """Write `counts[0]` of `ids`, `extra_counts[0]` of `extra_ids`, and so on.

    It works from the end, so `ids` may be the start of `out`.
    """
    left, extra_left = len(ids), len(extra_ids)
    for stretch in range(len(counts) - 1, -1, -1):
        extra_left -= extra_counts[stretch]
        copy(extra_ids[extra_left : extra_left + extra_counts[stretch]], out[left + extra_left :])
        left -= counts[stretch]
        copy(ids[left : left + counts[stretch]], out[left + extra_left :])
