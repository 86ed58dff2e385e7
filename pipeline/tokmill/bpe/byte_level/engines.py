"""This module chooses the fastest engine that can split text as a byte-level tokenizer does."""

from collections.abc import Sequence

from tokmill.bpe.byte_level.patterns import Split, known_pattern, splitter_for
from tokmill.bpe.engine import EncodingEngine
from tokmill.bpe.kernel_engine import KernelEngine
from tokmill.bpe.kernels.vocabulary import Vocabulary


def engine_for_splits(vocabulary: Vocabulary, splits: Sequence[Split]) -> EncodingEngine:
    if pattern := known_pattern(splits):
        return KernelEngine(vocabulary, splitter_for(pattern))
    # This imports `regex`, which a run with a known pattern should not wait for.
    from tokmill.bpe.matching.engine import RegexEngine

    return RegexEngine(vocabulary, splits)


def engine_for_pattern(vocabulary: Vocabulary, pat_str: str) -> EncodingEngine:
    """Return an engine that leaves out text which the pattern does not match, as tiktoken does."""
    return engine_for_splits(vocabulary, [Split(pat_str, keeps_rest=False)])
