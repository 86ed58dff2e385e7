"""This module turns tiktoken's ranked tokens into the `vocab` and `merges` of a tokenizer.json."""

from collections.abc import Mapping

_PRINTABLE_BYTES = {*range(33, 127), *range(161, 173), *range(174, 256)}


def vocab_and_merges(ranks: Mapping[bytes, int]) -> tuple[dict[str, int], list[tuple[str, str]]]:
    """Convert the tokens, which come in order of rank.

    A rank file lists no merges, so every split of a token into two others is taken as one.
    """
    # The format writes a printable byte as itself, and the others as U+0100, U+0101 and so on.
    unprintable = [byte for byte in range(256) if byte not in _PRINTABLE_BYTES]
    stand_ins = {byte: 0x100 + index for index, byte in enumerate(unprintable)}
    vocab = {token.decode("latin-1").translate(stand_ins): rank for token, rank in ranks.items()}

    merges = []
    for token in vocab:
        for cut in range(1, len(token)):
            left = token[:cut]
            right = token[cut:]
            if left in vocab and right in vocab:
                merges.append((left, right))
    return vocab, merges
