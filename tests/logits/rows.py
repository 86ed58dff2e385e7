"""This module makes rows of logits that are hard in some way, and has the promised tolerance."""

import numpy as np
import pytest
from hypothesis import strategies as st

TYPES = ["float32", "float16", "bfloat16", "float64"]
# These lie around the sizes of a vector and of a block.
WIDTHS = st.sampled_from([1, 2, 7, 31, 32, 33, 64, 1023, 1024, 1025, 2048, 3100, 5000])
# Each of these makes a row from one of standard normal values.
_PATTERNS = {
    "normal": lambda normal: 4 * normal,
    "peaked": lambda normal: 60 * normal,
    "shifted": lambda normal: 20_000 + 30 * normal,
    "ties": lambda normal: np.round(normal),
    "flat": lambda normal: 0 * normal,
    "tiny": lambda normal: normal * 1e-6,
    "ascending": lambda normal: np.sort(5 * normal),
    "descending": lambda normal: -np.sort(5 * normal),
    "sawtooth": lambda normal: np.arange(len(normal)) % 1024 / 64,
    "masked": lambda normal: np.where(normal >= min(normal.max(), 0), normal, -np.inf),
    "one left": lambda normal: np.where(normal == normal.max(), normal, -np.inf),
    "masked head": lambda normal: np.where(np.arange(len(normal))[::-1] < 9, normal, -np.inf),
}


def stored_as(values, kind):
    """Convert the values to one of TYPES. bfloat16 is given as its bits, in uint16."""
    values = np.asarray(values, np.float64)
    if kind == "bfloat16":
        return (values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)
    return values.astype(kind)


@st.composite
def hard_rows(draw, widths=WIDTHS):
    seed = draw(st.integers(0, 999))
    width = draw(widths)
    pattern_name = draw(st.sampled_from(list(_PATTERNS)))
    kind = draw(st.sampled_from(TYPES))
    normal = np.random.default_rng(seed).standard_normal(width)
    return stored_as(_PATTERNS[pattern_name](normal), kind)


def close_to(expected):
    return pytest.approx(expected, rel=1e-5, abs=1e-5)
