"""A `Description` is a tokenizer as the kernels run it, whichever file it was read from."""

from collections.abc import Sequence
from typing import NamedTuple

from tokmill.bpe.byte_level.patterns import Split
from tokmill.bpe.kernels.joins import NO_JOINS, Joins
from tokmill.bpe.kernels.vocabulary import Vocabulary
from tokmill.bpe.preparing.steps import Steps

# UTF-8 never has the other bytes, so a vocabulary needs no token for them.
UTF8_BYTES = frozenset(range(0xF5)) - {0xC0, 0xC1}


class UnsupportedError(Exception):
    """The kernels do not implement a feature of the tokenizer.

    The message names it in a noun phrase. A summary stores that as `engine_reason`.
    """


class Description(NamedTuple):
    """Byte-level BPE is cut by its `splits`, and SentencePiece-style BPE by its `joins`."""

    vocabulary: Vocabulary
    steps: Steps
    splits: Sequence[Split] = ()
    joins: Joins = NO_JOINS
