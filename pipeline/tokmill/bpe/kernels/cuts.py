"""These kernels cut text into chunks, 64 bytes at a time, where a piece must always end.

A chunk splits alone exactly as it does in context. The rules need not find every boundary: one
that they miss only makes a chunk longer. In every mask here, bit `i` stands for byte `i`, so
`mask << 1` reads "the byte before is ...". A pattern names the rules that hold for it.
"""

from tokmill.jit.arrays import Text
from tokmill.jit.intrinsics import (
    BLOCK_BYTES,
    bytes_between,
    bytes_equal,
    reverse_bits,
    shift_down,
    text_block,
    trailing_zeros,
    wrapping_add,
)
from tokmill.jit.kernel import inlined

AFTER_LETTERS = 1  # `word|,`: an ASCII letter, then ASCII that is neither a letter nor `'`
AFTER_DIGITS = 2  # `12|px`: an ASCII digit, then ASCII that is not a digit
BEFORE_BLANK = 4  # `,| and`: a character that is not whitespace, then a blank
AFTER_LINE = 8  # `\n|Next`: a line feed, then visible ASCII other than `/`
AROUND_GAP = 16  # `\n|   | x`: both ends of an indent or gap, less the blank that leads a non-digit
AFTER_SYMBOLS = 32  # `("|word`: two ASCII symbols or a blank and one, then an ASCII letter
BEFORE_DIGITS = 64  # `(|12`: an ASCII symbol, then an ASCII digit
BEFORE_CAPITAL = 128  # `camel|Case`: an ASCII small letter that is not after `'`, then a capital
EVERY_THIRD_DIGIT = 256  # `123|456|7`: in a run of ASCII digits that follows ASCII


@inlined
def _runs_from(starts: int, members: int) -> int:
    """The runs of `members` that begin at one of `starts`. The carry of a sum clears them."""
    return members & ~wrapping_add(members, starts & members)


@inlined
def find_cuts(text: Text, at: int, end: int, rules: int) -> tuple[int, int]:
    """Bit `i` is set if a chunk of the row that ends at `end` may start at `at + i`.

    A piece must start at `at`. Bit 0 is never set. The second mask has some of the same cuts:
    those that are quickest to find.
    """
    block = text_block(text, at)
    in_row = ~(-1 << (end - at)) if end - at < BLOCK_BYTES else -1
    is_ascii = bytes_between(block, 0x00, 0x7F)
    visible = bytes_between(block, 0x21, 0x7E) & in_row
    capital, small = bytes_between(block, 0x41, 0x5A), bytes_between(block, 0x61, 0x7A)
    letter = capital | small
    digit = bytes_between(block, 0x30, 0x39)
    symbol = visible & ~letter & ~digit
    blank, line_feed = bytes_equal(block, 0x20), bytes_equal(block, 0x0A)
    apostrophe, slash = bytes_equal(block, 0x27), bytes_equal(block, 0x2F)

    # All whitespace outside ASCII is C2 xx, or E1..E3 80..9A xx.
    wide_space = bytes_between(block, 0xE1, 0xE3) << 1 & bytes_between(block, 0x80, 0x9A)
    may_end_space = (bytes_equal(block, 0xC2) | wide_space) << 1
    ends_wide_visible = ~is_ascii & ~may_end_space

    gap = _runs_from((visible | line_feed) << 1 | 1, blank | bytes_equal(block, 0x09))
    gap_last = gap & shift_down(visible & ~digit, 1)
    gap = reverse_bits(_runs_from(reverse_bits(gap_last), reverse_bits(gap)))

    cuts = 0
    if rules & AFTER_LETTERS:
        cuts |= letter << 1 & is_ascii & ~letter & ~apostrophe
    if rules & AFTER_DIGITS:
        cuts |= digit << 1 & is_ascii & ~digit
    if rules & BEFORE_BLANK:
        cuts |= (visible | ends_wide_visible) << 1 & blank
    quick = cuts
    if rules & AFTER_LINE:
        cuts |= line_feed << 1 & visible & ~slash
    if rules & AROUND_GAP:
        cuts |= gap & ~(gap << 1) | gap_last
    if rules & AFTER_SYMBOLS:
        cuts |= (symbol & ~slash | blank) << 2 & symbol << 1 & letter
    if rules & BEFORE_DIGITS:
        cuts |= symbol << 1 & digit
    if rules & BEFORE_CAPITAL:
        cuts |= ~(apostrophe << 2) & small << 1 & capital
    if rules & EVERY_THIRD_DIGIT:
        group, ends_group = digit & ~((digit | ~is_ascii) << 1), digit << 2 & digit << 1 & digit
        group = group << 3 & ends_group
        while group:
            cuts |= group
            group = group << 3 & ends_group
    return cuts & in_row & ~1, quick


@inlined
def is_plain_word(text: Text, start: int, end: int) -> bool:
    """Whether it matches ` ?[A-Z]*[a-z]*`, as most chunks do: one valid piece in any pattern."""
    block = text_block(text, start)
    blank = bytes_equal(block, 0x20) & 1
    capital = _runs_from(1 + blank, bytes_between(block, 0x41, 0x5A))
    return trailing_zeros(~(blank | capital | bytes_between(block, 0x61, 0x7A))) >= end - start
