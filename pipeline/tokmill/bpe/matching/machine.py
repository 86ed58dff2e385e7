"""This backtracking machine runs any usual split pattern. `assembly.py` writes its programs."""

from tokmill.base.array_types import I64, U8, U16
from tokmill.bpe.kernels.misses import InvalidUtf8Error
from tokmill.bpe.kernels.utf8 import code_point, is_utf8
from tokmill.bpe.matching.syntax import BeyondMachineError
from tokmill.jit.arrays import Bundle, Text
from tokmill.jit.kernel import entry_point, inlined

# An instruction is four words: an operation, a set of characters, and two operands.
#   RUN    take from `first` to `second` of the set; on failure, give them back one by one
#   GRAB   the same, but give none back
#   FORK   go on, and on failure to `first`. Only a character of the set can start the way on
#   JUMP   to `first`
#   OPEN   a sealed group: if it fails, go to `first`
#   CLOSE  forget the group's other ways. With `first`, go back to where it started
#   BACK   move back by one character
#   FAIL   take up the last way that is not yet tried
#   MATCH  end the match here
RUN, GRAB, FORK, JUMP, OPEN, CLOSE, BACK, FAIL, MATCH = range(9)
INSTRUCTION_WORDS = 4
END_CLASS = 0  # the class that stands for the end of the text

# A frame is a way not yet tried: an instruction, a place in the text, and the lowest place that
# it may also be tried at. That of a sealed group has _SEALED for the last.
_FRAME_WORDS = 3
STACK_WORDS = _FRAME_WORDS << 14
_SEALED = 1 << 62
_NO_MATCH = -1

# Past this much backtracking a text is left to `regex`, which Ctrl-C can stop.
_FAILURES_FOR_A_TEXT = 1 << 20
_FAILURES_FOR_A_BYTE = 256


class PatternProgram(Bundle):
    code: I64
    classes: U16  # by code point: characters that every set treats alike have one
    sets: U8  # at a set's start, which instructions hold, plus a class: whether it is a member
    entries: I64  # by class: the first branch that such a character can start
    keeps_matches: bool
    keeps_rest: bool


@inlined
def _class_at(program: PatternProgram, text: Text, at: int) -> tuple[int, int]:
    """Also where the next character starts."""
    if at >= len(text):
        return END_CLASS, at
    code, after = code_point(text, at, len(text))
    return program.classes[code], after


@inlined
def _previous(text: Text, at: int) -> int:
    at -= 1
    while at > 0 and text[at] & 0xC0 == 0x80:
        at -= 1
    return at


@inlined
def _push(stack: I64, top: int, step: int, at: int, lowest: int) -> int:
    if top == len(stack):
        raise BeyondMachineError
    stack[top], stack[top + 1], stack[top + 2] = step, at, lowest
    return top + _FRAME_WORDS


@inlined
def _match_end(
    program: PatternProgram, text: Text, at: int, stack: I64, failures: int
) -> tuple[int, int]:
    """Where the match that starts at `at` ends, or _NO_MATCH; and how many failures are left."""
    code, step, top = program.code, program.entries[_class_at(program, text, at)[0]], 0
    while True:
        operation, members = code[step], program.sets[code[step + 1] :]
        first, second, step = code[step + 2], code[step + 3], step + INSTRUCTION_WORDS
        has_failed = False
        if operation <= GRAB:
            taken, lowest = 0, at
            while taken < second:
                own, after = _class_at(program, text, at)
                if not members[own]:
                    break
                at, taken = after, taken + 1
                lowest = at if taken == first else lowest
            has_failed = taken < first
            if operation == RUN and taken > first:
                top = _push(stack, top, step, _previous(text, at), lowest)
        elif operation == MATCH:
            return at, failures
        elif operation == FORK and members[_class_at(program, text, at)[0]]:
            top = _push(stack, top, first, at, at)
        elif operation <= JUMP:
            step = first
        elif operation == OPEN:
            top = _push(stack, top, first, at, _SEALED)
        elif operation == CLOSE:
            top -= _FRAME_WORDS
            while stack[top + 2] != _SEALED:
                top -= _FRAME_WORDS
            at = stack[top + 1] if first else at
        elif operation == BACK and at > 0:
            at = _previous(text, at)
        else:
            has_failed = True

        if has_failed:
            if top == 0:
                return _NO_MATCH, failures
            if (failures := failures - 1) < 0:
                raise BeyondMachineError
            top -= _FRAME_WORDS
            step, at = stack[top], stack[top + 1]
            if at > stack[top + 2]:
                stack[top + 1], top = _previous(text, at), top + _FRAME_WORDS


@inlined
def _add_piece(bounds: I64, is_kept: U8, pieces: int, end: int, keeps: bool) -> int:
    if end == bounds[pieces]:
        return pieces
    bounds[pieces + 1], is_kept[pieces] = end, keeps
    return pieces + 1


@entry_point
def split_rows(
    program: PatternProgram,
    text: Text,
    offsets: I64,
    bounds: I64,
    is_kept: U8,
    through: I64,
    stack: I64,
) -> int:
    """Cut the rows into matches and the text between them, and return the number of those pieces.

    Piece `n` lies between bounds `n` and `n + 1`, and none is empty, so `is_kept` needs a place for
    each byte. `through[r + 1]` is set to the number of pieces in rows 0 to `r`.
    """
    pieces, bounds[0], through[0] = 0, offsets[0], 0
    for row in range(len(offsets) - 1):
        start, own = offsets[row], text[offsets[row] : offsets[row + 1]]
        if not is_utf8(own, 0, len(own)):
            raise InvalidUtf8Error
        at, failures = 0, _FAILURES_FOR_A_TEXT + _FAILURES_FOR_A_BYTE * len(own)
        while at < len(own):
            end, failures = _match_end(program, own, at, stack, failures)
            if end != _NO_MATCH:
                pieces = _add_piece(bounds, is_kept, pieces, start + at, program.keeps_rest)
                pieces = _add_piece(bounds, is_kept, pieces, start + end, program.keeps_matches)
            at = end if end > at else code_point(own, at, len(own))[1]
        pieces = _add_piece(bounds, is_kept, pieces, start + len(own), program.keeps_rest)
        through[row + 1] = pieces
    return pieces
