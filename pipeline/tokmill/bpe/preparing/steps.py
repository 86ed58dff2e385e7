"""The steps before the split, as data."""

from typing import NamedTuple

from tokmill.bpe.unicode import WHITESPACE

BLANK_MARK = "▁"

# Which stretches of text, between added tokens, get a blank before them.
NOWHERE, FIRST_STRETCH, EVERY_STRETCH = range(3)


class AddedToken(NamedTuple):
    content: str
    id: int
    special: bool = False
    normalized: bool = False  # it is sought after the normal form, in what the others leave
    single_word: bool = False
    lstrip: bool = False
    rstrip: bool = False
    after_prefix: bool = False  # it is sought with a blank before it, which it takes in


class Steps(NamedTuple):
    added_tokens: list[AddedToken]
    normal_form: str = ""  # NFC, NFKC, or BLANK_MARK: that character is a blank
    prefix: int = NOWHERE
    # Such a prefix is added in any case, before normalized tokens are sought. The other kind is
    # added after that, and only where there is no blank yet.
    prefix_is_normal_form: bool = False
    decoding_drops_prefix: bool = False
    dropped_bytes: tuple[int, ...] = ()  # they have no token, and are left out before merging
    dropped_bytes_divide: bool = False  # they are left out after it, so no token spans them
    stripped: str = WHITESPACE  # what `lstrip` and `rstrip` take
