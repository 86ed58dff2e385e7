"""This module holds documents out for validation. Nothing but a document's contents decides."""

import hashlib
import math
from collections.abc import Iterable

import numpy as np

TRAIN = "train"
VALIDATION = "val"

_LEAST_SEQUENCES_TO_JUDGE = 100
_LOPSIDED_FACTOR = 4
_LEAST_SURPRISE = 10  # Chance gives a split that is so surprising at most once in e**10 times.


def is_held_out(contents: Iterable[bytes], share: float) -> np.ndarray:
    """Return whether each document's SHA-256, read as a fraction of 1, is below `share`.

    Users rely on a document never changing sides, so this rule must not change.
    """
    leading_bytes = b"".join(hashlib.sha256(content).digest()[:8] for content in contents)
    hashes = np.frombuffer(leading_bytes, ">u8")
    threshold = min(int(share * 2**64), 2**64 - 1)
    return hashes < np.uint64(threshold)


def is_lopsided(held_out: int, sequences: int, share: float) -> bool:
    """Say whether far more or fewer are held out than was asked, and more so than by chance."""
    if sequences < _LEAST_SEQUENCES_TO_JUDGE:
        return False
    found = held_out / sequences
    is_near = share / _LOPSIDED_FACTOR <= found <= share * _LOPSIDED_FACTOR
    if is_near and held_out < sequences:
        return False
    # This is the exponent of Chernoff's bound for independent draws.
    surprise = 0.0
    for count, chance in ((held_out, share), (sequences - held_out, 1 - share)):
        if count:
            surprise += count * math.log(count / sequences / chance)
    return surprise >= _LEAST_SURPRISE
