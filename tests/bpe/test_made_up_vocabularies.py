"""With a made-up vocabulary, whole texts and single bytes get the ids that the naive twin gives."""

import random

import numpy as np
import pytest

from tests import texts
from tests.bpe.test_kernels import regex_pieces
from tests.naive import bpe as naive
from tokmill.base.columns import TextRows
from tokmill.bpe.byte_level import patterns
from tokmill.bpe.kernel_engine import KernelEngine
from tokmill.bpe.kernels.vocabulary import NO_ID, find_ids_of_bytes
from tokmill.bpe.kernels.workspace import BATCH_BYTES
from tokmill.bpe.tables import build_vocabulary, vocabulary_from_ranks

EVERY_BYTE = [bytes([byte]) for byte in range(256)]


def ranks_from_slices(rng, documents):
    """Rank the bytes, and then slices of the documents. Merging does not reach all of those."""
    data = "".join(documents).encode()
    tokens = list(EVERY_BYTE)
    for _ in range(3000):
        start = rng.randrange(len(data))
        tokens.append(data[start : start + rng.randint(2, 6)])
    return {token: rank for rank, token in enumerate(dict.fromkeys(tokens))}


@pytest.mark.parametrize("name", patterns.PATTERNS)
def test_texts_are_encoded_alone_and_as_rows(name):
    pattern = patterns.PATTERNS[name]
    documents = texts.random_texts(8, 150)
    long_text = "".join(documents * 2)
    assert len(long_text.encode()) > BATCH_BYTES
    documents.append(long_text)
    ranks = ranks_from_slices(random.Random(name), documents)
    expected = [naive.encode(regex_pieces(pattern, text), ranks) for text in documents]

    engine = KernelEngine(vocabulary_from_ranks(ranks), patterns.splitter_for(pattern))
    assert [engine.encode(text) for text in documents] == expected
    rows = TextRows.joining([text.encode() for text in documents])
    counts, ids = engine.encode_rows(rows, keep_ids=True)
    assert [row.tolist() for row in np.split(ids, counts.cumsum()[:-1])] == expected


def vocabulary_without_rules(ranks):
    """Build tables that list the bytes' ids only up to where each is one more than the last."""
    return build_vocabulary(
        list(ranks),
        list(ranks.values()),
        rules=np.zeros((0, 2), np.int64),
        whole_tokens=np.zeros(0, np.int64),
        ids_of_bytes={ord(token): id_ for token, id_ in ranks.items()},
    )


@pytest.mark.parametrize("build", [vocabulary_from_ranks, vocabulary_without_rules])
@pytest.mark.parametrize("seed", range(3))
def test_find_ids_of_bytes(seed, build):
    rng = random.Random(seed)
    for _ in range(30):
        shuffled_count = rng.choice([0, 1, 2, 100, 255, 256])
        shuffled = rng.sample(EVERY_BYTE[:shuffled_count], shuffled_count)
        missing = rng.sample(EVERY_BYTE, rng.choice([0, 0, 1, 30]))
        tokens = [token for token in shuffled + EVERY_BYTE[shuffled_count:] if token not in missing]
        first_id = rng.choice([0, 3, 2**31])
        ranks = {token: id_ for id_, token in enumerate(tokens, first_id)}

        ids = np.empty(len(EVERY_BYTE), np.int64)
        find_ids_of_bytes(build(ranks), ids)
        for byte, id_ in zip(EVERY_BYTE, ids.tolist(), strict=True):
            expected = [NO_ID] if byte in missing else naive.merge(byte, ranks)
            assert [id_] == expected, byte
