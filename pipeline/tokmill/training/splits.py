"""Which documents are held out for validation. Nothing but a document's contents decides."""

import hashlib
from collections.abc import Iterable

import numpy as np

TRAIN, VALIDATION = "train", "val"


def is_held_out(contents: Iterable[bytes], share: float) -> np.ndarray:
    """Those whose SHA-256, read as a fraction, is below the share.

    Users rely on a document never changing sides, so this rule must not change.
    """
    starts = b"".join(hashlib.sha256(one).digest()[:8] for one in contents)
    return np.frombuffer(starts, ">u8") < np.uint64(min(int(share * 2**64), 2**64 - 1))
