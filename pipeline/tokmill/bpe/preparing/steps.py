"""`Steps` lists what a tokenizer does to text before it splits it.

Fingerprints are hashes of these tuples, so their names, fields and values must stay as they are.
"""

from typing import NamedTuple

from tokmill.bpe.unicode import WHITESPACE

BLANK_MARK = "▁"

# A *stretch* is the text between two added tokens. These say which get a blank as their *prefix*.
NOWHERE, FIRST_STRETCH, EVERY_STRETCH = range(3)


class AddedToken(NamedTuple):
    """An added token is matched in the text as a whole, and is not made by merging."""

    content: str
    id: int
    special: bool = False  # it is ordinary text unless the caller allows it
    normalized: bool = False  # it is sought in the normal form of what the other tokens leave
    single_word: bool = False  # it is not matched next to a word's character
    lstrip: bool = False  # it takes in the whitespace before it
    rstrip: bool = False  # it takes in the whitespace after it
    after_prefix: bool = False  # it is sought with a blank before it, which it takes in


class Steps(NamedTuple):
    added_tokens: list[AddedToken]
    normal_form: str = ""  # "NFC", "NFKC", or BLANK_MARK, which turns that character into a blank
    prefix: int = NOWHERE
    # If this is set, the prefix is always added, before normalized tokens are sought. If not, it is
    # added after that, and only to a stretch that does not start with a blank.
    prefix_is_normal_form: bool = False
    decoding_drops_prefix: bool = False
    dropped_bytes: tuple[int, ...] = ()  # these have no token, and are left out before merging
    dropped_bytes_divide: bool = False  # they are left out after merging, so no token spans one
    stripped: str = WHITESPACE  # what `lstrip` and `rstrip` take for whitespace
