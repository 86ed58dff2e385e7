"""This module holds documents out for validation. Nothing but a document's contents decides."""

import hashlib
from collections.abc import Iterable

import numpy as np

TRAIN = "train"
VALIDATION = "val"


def is_held_out(contents: Iterable[bytes], share: float) -> np.ndarray:
    """Return whether each document's SHA-256, read as a fraction of 1, is below `share`.

    Users rely on a document never changing sides, so this rule must not change.
    """
    leading_bytes = b"".join(hashlib.sha256(content).digest()[:8] for content in contents)
    hashes = np.frombuffer(leading_bytes, ">u8")
    threshold = min(int(share * 2**64), 2**64 - 1)
    return hashes < np.uint64(threshold)
