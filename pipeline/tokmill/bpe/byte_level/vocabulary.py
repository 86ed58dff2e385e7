"""A byte-level vocabulary, from its tokens and merges as tokenizer.json and GGUF spell them."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tokmill.bpe.description import NEVER_IN_UTF8, UnsupportedError
from tokmill.bpe.kernels.vocabulary import Vocabulary
from tokmill.bpe.tables import build_vocabulary

# Each byte is spelt as one visible character: itself, or else one from U+0100 on.
_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_HIDDEN = sorted(set(range(256)) - set(_VISIBLE))
_TO_LATIN1 = dict(enumerate(_HIDDEN, 0x100)) | dict.fromkeys(_HIDDEN, 0xFFFD)


def spelt_bytes(token: str) -> bytes | None:
    """None for a token that is not spelt in the byte alphabet."""
    try:
        return token.translate(_TO_LATIN1).encode("latin-1")
    except UnicodeEncodeError:
        return None


def from_merges(
    ids: Mapping[str, int], merges: Iterable[Sequence[str]], *, tokens_match_whole: bool
) -> tuple[Vocabulary, tuple[int, ...]]:
    """Also the bytes that have no token. The merges are in order of priority."""
    texts = sorted(ids, key=ids.__getitem__)
    spelt = list(map(spelt_bytes, texts))
    # No text is ever encoded to a token outside the alphabet, as Command R has. It only decodes.
    index_of = {text: index for index, text in enumerate(texts) if spelt[index]}
    rules = [
        (index_of[left + right], len(left)) for left, right in merges if left + right in index_of
    ]
    pairs = list(zip(texts, spelt, strict=True))
    ids_of_bytes = {data[0]: ids[text] for text, data in pairs if data and len(data) == 1}
    if not ids_of_bytes:
        raise UnsupportedError("a vocabulary with no bytes")
    vocabulary = build_vocabulary(
        [data or text.encode() for text, data in pairs],
        [ids[text] for text in texts],
        rules=np.array(rules, np.int64).reshape(-1, 2),
        whole_tokens=np.fromiter(index_of.values() if tokens_match_whole else (), np.int64),
        ids_of_bytes=ids_of_bytes,
    )
    return vocabulary, tuple(sorted(set(range(256)) - NEVER_IN_UTF8 - set(ids_of_bytes)))
