"""This module reads a byte-level vocabulary as tokenizer.json and GGUF files write it."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tokmill.bpe.description import UTF8_BYTES, UnsupportedError
from tokmill.bpe.kernels.vocabulary import Vocabulary
from tokmill.bpe.tables import build_vocabulary

# The *byte alphabet* writes each byte as one visible character. A byte that is visible in Latin-1
# stands for itself, and the others get the characters from U+0100 on, in order.
_VISIBLE_BYTES = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_INVISIBLE_BYTES = sorted(set(range(256)) - set(_VISIBLE_BYTES))
_ALPHABET_TO_LATIN1 = {
    **dict(enumerate(_INVISIBLE_BYTES, start=0x100)),
    **dict.fromkeys(_INVISIBLE_BYTES, 0xFFFD),  # these are not in the alphabet, and must fail
}


def bytes_from_alphabet(token: str) -> bytes | None:
    """Return the bytes that `token` stands for, or None if it is not in the byte alphabet."""
    try:
        return token.translate(_ALPHABET_TO_LATIN1).encode("latin-1")
    except UnicodeEncodeError:
        return None


def from_merges(
    ids: Mapping[str, int], merges: Iterable[Sequence[str]], *, tokens_match_whole: bool
) -> tuple[Vocabulary, tuple[int, ...]]:
    """Return the vocabulary, and the bytes that have no token. Merges are in order of priority."""
    texts = sorted(ids, key=ids.__getitem__)
    tokens = []
    index_of = {}
    ids_of_bytes = {}
    for index, text in enumerate(texts):
        data = bytes_from_alphabet(text)
        if not data:
            # No text is encoded to a token outside the alphabet, as Command R has. It only decodes.
            tokens.append(text.encode())
            continue
        tokens.append(data)
        index_of[text] = index
        if len(data) == 1:
            ids_of_bytes[data[0]] = ids[text]
    if not ids_of_bytes:
        raise UnsupportedError("a vocabulary with no bytes")

    rules = [
        (index_of[left + right], len(left)) for left, right in merges if left + right in index_of
    ]
    whole_tokens = index_of.values() if tokens_match_whole else ()
    vocabulary = build_vocabulary(
        tokens,
        [ids[text] for text in texts],
        rules=np.array(rules, np.int64).reshape(-1, 2),
        whole_tokens=np.fromiter(whole_tokens, np.int64),
        ids_of_bytes=ids_of_bytes,
    )
    return vocabulary, tuple(sorted(UTF8_BYTES.difference(ids_of_bytes)))
