"""These kernels walk over JSON, and note each number above zero with the path that leads to it.

They check no grammar, so they also find the numbers in JSON that is cut short, that is written
as Python's repr, or that stands among other text, as a stream's events do.
"""

from tokmill.base.array_types import F64, I64, U8
from tokmill.inputs.json_bytes import (
    BACKSLASH,
    COLON,
    COMMA,
    LIST_END,
    LIST_START,
    OBJECT_END,
    OBJECT_START,
    QUOTE,
)
from tokmill.jit.arrays import Bundle, Text
from tokmill.jit.intrinsics import (
    BLOCK_BYTES,
    bytes_equal,
    shift_down,
    store_block,
    text_block,
    text_word,
    trailing_zeros,
    wrapping_multiply,
)
from tokmill.jit.kernel import entry_point, inlined, kernel

# A path keeps its first bytes, and the last bytes of its last key. So a row's paths cannot take
# far more memory than the row does.
LONGEST_PARENT = 256
LONGEST_KEY = 2 * BLOCK_BYTES
PATH_ROOM = LONGEST_PARENT + LONGEST_KEY + 2 * BLOCK_BYTES

# `Walk.levels` has these words for each bracket that is open.
LEVEL_WORDS = 4
_OPENER = 0
_PARENT_SIZE = 1  # of the path that its members' paths start with
_LABEL_START = 2  # The object's `key` or `name` has this span, or else this is 0.
_LABEL_END = 3

# `Walk.finds` has these words for each find.
FIND_WORDS = 4
SPAN = 0  # the number of the span that it is in
PATH = 1  # the number of its path
TEXT_START = 2  # For a string that may hold JSON, this is the span inside its quotes.
TEXT_END = 3  # For a number, it is 0.

# `Walk.counts` has these words.
FIND_COUNT = 0
PATH_COUNT = 1
IS_FULL = 2

_APOSTROPHE = ord("'")
_DOLLAR = ord("$")
_DOT = ord(".")
_E = ord("e")
_MINUS = ord("-")
_PLUS = ord("+")
_SPACE = ord(" ")
_ZERO = ord("0")
_NINE = ord("9")
_LOWER_CASE_BIT = 32
_SECOND_BYTE = 0b10  # in a mask of a block
_LARGEST_EXPONENT = 300
_HASH_FACTOR = 0x2545F4914F6CDD1D

# Each of these is a short key with its closing quote, as the word that those bytes make.
_KEY, _NAME, _VALUE, _SUM = (
    int.from_bytes(key, "little") for key in (b'key"', b'name"', b'value"', b'sum"')
)


class Walk(Bundle):
    """A walk has the room to work in, and all that it has found."""

    # Each span may have an object that is left out. For one that has none, these are 0.
    gap_starts: I64
    gap_ends: I64
    path: U8  # of the value that is being read
    levels: I64
    counts: I64
    finds: I64
    values: F64  # by find
    # Each distinct path is stored once, as Arrow stores text.
    paths: U8
    path_offsets: I64
    path_table: I64  # This hash table has the number of each, from 1. It is never over half full.


@inlined
def _byte(text: Text, at: int, end: int) -> int:
    return text[at] if at < end else 0


@inlined
def _is_digit(byte: int) -> bool:
    return _ZERO <= byte <= _NINE


@inlined
def _after_space(text: Text, at: int, end: int) -> int:
    while at < end and text[at] <= _SPACE:
        at += 1
    return at


@inlined
def _next_brace(text: Text, at: int, end: int) -> int:
    """Return where the next object opens, or `end`."""
    while at < end:
        step = trailing_zeros(bytes_equal(text_block(text, at), OBJECT_START))
        at += step
        if step < BLOCK_BYTES:
            break
    return min(at, end)


@inlined
def _closing_quote(text: Text, at: int, end: int, quote: int) -> tuple[int, bool]:
    """Return where the string that goes on at `at` ends, or `end` if it is cut short.

    Also say whether an object opens in it.
    """
    has_brace = False
    while at < end:
        block = text_block(text, at)
        quotes = bytes_equal(block, quote)
        backslashes = bytes_equal(block, BACKSLASH)
        # A lone backslash escapes a quote. At the block's start, it may not be alone.
        quotes &= ~(backslashes << 1 & ~(backslashes << 2) & ~_SECOND_BYTE)
        step = trailing_zeros(quotes)
        has_brace |= trailing_zeros(bytes_equal(block, OBJECT_START)) < step
        at += step
        if step < BLOCK_BYTES and at < end:
            count = 0
            while text[at - count - 1] == BACKSLASH:  # the opening quote stops this
                count += 1
            if count % 2 == 0:
                return at, has_brace
            at += 1
    return end, has_brace


@kernel
def _number_at(text: Text, at: int, end: int, may_have_commas: bool) -> tuple[float, int]:
    """Return the number at `at`, roughly, and where it ends."""
    is_negative = _byte(text, at, end) == _MINUS
    if is_negative:
        at += 1
    value = 0.0
    while _is_digit(_byte(text, at, end)) or (may_have_commas and _byte(text, at, end) == COMMA):
        if text[at] != COMMA:
            value = 10 * value + (text[at] - _ZERO)
        at += 1

    if _byte(text, at, end) == _DOT:
        at += 1
        digit_value = 0.1
        while _is_digit(_byte(text, at, end)):
            value += digit_value * (text[at] - _ZERO)
            digit_value /= 10
            at += 1

    if _byte(text, at, end) | _LOWER_CASE_BIT == _E:
        sign = _byte(text, at + 1, end)
        at += 2 if sign in (_PLUS, _MINUS) else 1
        exponent = 0
        while _is_digit(_byte(text, at, end)):
            exponent = min(10 * exponent + (text[at] - _ZERO), _LARGEST_EXPONENT)
            at += 1
        for _ in range(exponent):
            value *= 0.1 if sign == _MINUS else 10.0
    return -value if is_negative else value, at


@inlined
def _number_in_text(text: Text, at: int, end: int) -> float:
    """Return the number that a text is, as in "12", "1,200" or "$0.50". Otherwise return 0."""
    at = _after_space(text, at, end)
    if _byte(text, at, end) == _DOLLAR:
        at += 1
    if not _is_digit(_byte(text, at, end)):
        return 0.0
    value, after = _number_at(text, at, end, True)
    return value if _after_space(text, after, end) == end else 0.0


@inlined
def _is_key(text: Text, start: int, end: int, word: int) -> bool:
    size = end + 1 - start
    return size < 8 and text_word(text, start) & ((1 << 8 * size) - 1) == word


@inlined
def _with_key(path: U8, size: int, text: Text, start: int, end: int) -> int:
    """Add a dot and a key to the path of that size, and return its new size."""
    start = max(start, end - LONGEST_KEY)
    path[size] = _DOT
    for offset in range(0, end - start, BLOCK_BYTES):
        store_block(path, size + 1 + offset, text_block(text, start + offset))
    return size + 1 + end - start


@inlined
def _word_of_path(paths: U8, at: int, end: int) -> int:
    """Return the eight bytes at `at`, with zeros for those past the path's end."""
    word = text_word(paths, at)
    return word if at + 8 <= end else word & ((1 << 8 * (end - at)) - 1)


@inlined
def _is_stored_as(walk: Walk, size: int, number: int) -> bool:
    start = walk.path_offsets[number]
    end = walk.path_offsets[number + 1]
    if end - start != size:
        return False
    for at in range(0, size, 8):
        if _word_of_path(walk.path, at, size) != _word_of_path(walk.paths, start + at, end):
            return False
    return True


@inlined
def _path_number(walk: Walk, size: int) -> int:
    """Return the number of the present path, which is stored if it is new. -1 means no room."""
    hashed = 0
    for at in range(0, size, 8):
        hashed = wrapping_multiply(hashed ^ _word_of_path(walk.path, at, size), _HASH_FACTOR)
        hashed ^= shift_down(hashed, 32)
    last_slot = len(walk.path_table) - 1
    slot = hashed & last_slot
    while walk.path_table[slot]:
        if _is_stored_as(walk, size, walk.path_table[slot] - 1):
            return int(walk.path_table[slot] - 1)
        slot = (slot + 1) & last_slot

    number = int(walk.counts[PATH_COUNT])
    start = walk.path_offsets[number]
    if number + 1 == len(walk.path_offsets) or start + size > len(walk.paths):
        return -1
    for at in range(size):
        walk.paths[start + at] = walk.path[at]
    walk.path_offsets[number + 1] = start + size
    walk.path_table[slot] = number + 1
    walk.counts[PATH_COUNT] = number + 1
    return number


@kernel
def _note(walk: Walk, span: int, size: int, value: float, start: int, end: int) -> None:
    """Note a find at the present path, which has that size."""
    count = walk.counts[FIND_COUNT]
    number = _path_number(walk, size)
    if number < 0 or count == len(walk.values):
        walk.counts[IS_FULL] = 1
        return
    walk.finds[count * FIND_WORDS + SPAN] = span
    walk.finds[count * FIND_WORDS + PATH] = number
    walk.finds[count * FIND_WORDS + TEXT_START] = start
    walk.finds[count * FIND_WORDS + TEXT_END] = end
    walk.values[count] = value
    walk.counts[FIND_COUNT] = count + 1


@inlined
def _level_at(walk: Walk, depth: int) -> int:
    """Return where a level's words start. The levels for which there is no room share the last."""
    return min(depth * LEVEL_WORDS, len(walk.levels) - LEVEL_WORDS)


@inlined
def _open_level(walk: Walk, level: int, opener: int, size: int) -> int:
    """Start an object or a list at a path of that size, and return the size for its members."""
    size = min(size, LONGEST_PARENT)
    if opener == LIST_START:
        walk.path[size] = LIST_START
        walk.path[size + 1] = LIST_END
        size += 2
    walk.levels[level + _OPENER] = opener
    walk.levels[level + _PARENT_SIZE] = size
    walk.levels[level + _LABEL_START] = 0
    return size


@inlined
def _enter_member(walk: Walk, level: int, text: Text, start: int, end: int) -> int:
    """Put the key of that span on the path, and return the path's size.

    A pair such as `{"key": "a", "value": 1}` has the path that `{"a": 1}` has. OpenTelemetry
    writes its attributes so, and its metrics with `name` and `sum`.
    """
    is_labelled = walk.levels[level + _LABEL_START] != 0
    if is_labelled and (_is_key(text, start, end, _VALUE) or _is_key(text, start, end, _SUM)):
        start = walk.levels[level + _LABEL_START]
        end = walk.levels[level + _LABEL_END]
    return _with_key(walk.path, walk.levels[level + _PARENT_SIZE], text, start, end)


@kernel
def _walk_object(text: Text, at: int, end: int, span: int, walk: Walk) -> int:
    """Walk over the object that opens at `at`, and return where it ends."""
    depth = 0
    size = 0  # of the path
    is_label_next = False
    is_list_noted = False  # Only the first number in a list is noted, since ids come by millions.
    while at < end:
        byte = text[at]
        level = _level_at(walk, depth)
        if byte in (QUOTE, _APOSTROPHE):
            start = at + 1
            close, has_brace = _closing_quote(text, start, end, byte)
            at = _after_space(text, close + 1, end)
            if _byte(text, at, end) == COLON:
                size = _enter_member(walk, level, text, start, close)
                is_label_next = _is_key(text, start, close, _KEY)
                is_label_next |= _is_key(text, start, close, _NAME)
                is_list_noted = False
                at += 1
                continue
            if is_label_next:
                walk.levels[level + _LABEL_START] = start
                walk.levels[level + _LABEL_END] = close
            value = _number_in_text(text, start, close)
            if value > 0:
                _note(walk, span, size, value, 0, 0)
            elif close < end and has_brace:
                _note(walk, span, size, 0.0, start, close)
        elif _is_digit(byte) or byte == _MINUS:
            value, at = _number_at(text, at, end, False)
            if value > 0 and not is_list_noted:
                _note(walk, span, size, value, 0, 0)
                is_list_noted = walk.levels[level + _OPENER] == LIST_START
        elif at == walk.gap_starts[span] and depth:
            at = walk.gap_ends[span]
        elif byte in (OBJECT_START, LIST_START):
            depth += 1
            size = _open_level(walk, _level_at(walk, depth), byte, size)
            is_label_next = False
            at += 1
        elif byte in (OBJECT_END, LIST_END):
            depth -= 1
            at += 1
            if depth == 0:
                break
            size = walk.levels[_level_at(walk, depth) + _PARENT_SIZE]
        else:
            at += 1
    return at


@entry_point
def walk_spans(text: Text, starts: I64, ends: I64, walk: Walk) -> None:
    """Walk over every object in each span. If the walk ends full, the caller tries a larger one."""
    for span in range(len(starts)):
        end = ends[span]
        at = _next_brace(text, starts[span], end)
        while at < end:
            at = _next_brace(text, _walk_object(text, at, end, span, walk), end)
        if walk.counts[IS_FULL]:
            return


@entry_point
def read_numbers(text: Text, starts: I64, ends: I64, values: F64) -> None:
    """Set the number that each span is the text of, or 0 if it is none."""
    for span in range(len(starts)):
        values[span] = _number_in_text(text, starts[span], ends[span])
