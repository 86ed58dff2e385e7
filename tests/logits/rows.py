"""Rows of logits that are hard in some way, and the promised tolerance."""

import numpy as np
import pytest
from hypothesis import strategies as st

TYPES = ["float32", "float16", "bfloat16", "float64"]
# Around the sizes of a vector and of a block.
WIDTHS = st.sampled_from([1, 2, 7, 31, 32, 33, 64, 1023, 1024, 1025, 2048, 3100, 5000])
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
    values = np.asarray(values, np.float64)
    if kind == "bfloat16":
        return (values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)
    return values.astype(kind)


@st.composite
def hard_rows(draw, widths=WIDTHS):
    normal = np.random.default_rng(draw(st.integers(0, 999))).standard_normal(draw(widths))
    pattern = _PATTERNS[draw(st.sampled_from(list(_PATTERNS)))]
    return stored_as(pattern(normal), draw(st.sampled_from(TYPES)))


def close_to(expected):
    return pytest.approx(expected, rel=1e-5, abs=1e-5)
