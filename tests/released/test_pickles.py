"""Encodings that version 0.1.0 pickled. Each pickle names the function that loads it again."""

import pickle
from pathlib import Path

import pytest

PICKLES = Path(__file__).parent / "pickles"


@pytest.mark.parametrize(
    ("name", "ids", "end"),
    [("named", [370, 264], 100257), ("ranks", [3, 2, 0], 4), ("file", [3, 2, 0], 4)],
)
def test_a_released_pickle_loads(name, ids, end):
    encoding = pickle.loads((PICKLES / f"{name}.pickle").read_bytes())
    assert (encoding.encode("ab a"), encoding.eot_token) == (ids, end)
