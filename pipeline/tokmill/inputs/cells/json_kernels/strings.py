"""These kernels decode the escapes of JSON strings."""

from tokmill.base.array_types import I64, U8
from tokmill.inputs.cells.json_kernels.grammar import ESCAPED, code_unit
from tokmill.inputs.json_bytes import BACKSLASH
from tokmill.jit.arrays import Text
from tokmill.jit.intrinsics import bytes_equal, store_block, text_block, trailing_zeros
from tokmill.jit.kernel import entry_point, inlined

_U = ord("u")
_HIGH_SURROGATES = 0xD800
_LOW_SURROGATES = 0xDC00
_SURROGATES_END = 0xE000
_REPLACEMENT_CHARACTER = 0xFFFD


@inlined
def _put_character(code: int, out: U8, size: int) -> int:
    """Put a code point at `out[size:]` as UTF-8, and return the new size."""
    if code < 0x80:
        out[size] = code
        return size + 1
    more = 1 + (code >= 0x800) + (code >= 0x10000)  # the bytes after the first
    out[size] = 0xFF80 >> more | code >> 6 * more
    for place in range(1, more + 1):
        out[size + place] = 0x80 | code >> 6 * (more - place) & 0x3F
    return size + more + 1


@inlined
def put_unescaped(text: Text, at: int, end: int, out: U8, size: int) -> int:
    """Put the inside of a valid string at `out[size:]`, which has BLOCK_BYTES to spare."""
    while at < end:
        if text[at] != BACKSLASH:
            plain = min(trailing_zeros(bytes_equal(text_block(text, at), BACKSLASH)), end - at)
            store_block(out, size, text_block(text, at))
            at += plain
            size += plain
        elif text[at + 1] != _U:
            out[size] = ESCAPED[text[at + 1]]
            at += 2
            size += 1
        else:
            code = code_unit(text, at, end)
            at += 6
            if _HIGH_SURROGATES <= code < _SURROGATES_END:
                low = code_unit(text, at, end)
                if code < _LOW_SURROGATES <= low < _SURROGATES_END:
                    code = 0x10000 + ((code - _HIGH_SURROGATES) << 10) + (low - _LOW_SURROGATES)
                    at += 6
                else:
                    code = _REPLACEMENT_CHARACTER
            size = _put_character(code, out, size)
    return size


@entry_point
def unescape(text: Text, starts: I64, ends: I64, out: U8, offsets: I64) -> None:
    """Decode the insides of valid strings into `out` and `offsets`, as Arrow holds text."""
    offsets[0] = 0
    for value in range(len(starts)):
        offsets[value + 1] = put_unescaped(text, starts[value], ends[value], out, offsets[value])
