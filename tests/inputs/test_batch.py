"""A batch gives the same answers whatever holds its rows, and JSON's are those of `json`."""

import json

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tokmill.inputs.batch import Batch
from tokmill.inputs.cells.arrow import ArrowCells
from tokmill.inputs.cells.base import Cells
from tokmill.inputs.cells.json import JsonCells
from tokmill.inputs.json_text import parse_json

ROWS = [
    {"id": 1, "choices": [{"text": "a", "ids": [1, 2]}, {"text": "b"}], "a.b": "dotted"},
    {"choices": []},
    {"id": 3, "choices": [{"ids": [3]}], "score": 0.5},
]


def json_cells(lines):
    offsets = np.cumsum([0, *map(len, lines)])
    data = np.frombuffer(b"".join(lines), np.uint8)
    return JsonCells.checked(data, offsets[:-1], offsets[1:])


@pytest.fixture(params=["arrow", "json"])
def batch(request):
    if request.param == "arrow":
        return Batch(ArrowCells(pa.array(ROWS)), 10)
    return Batch(json_cells([json.dumps(row).encode() for row in ROWS])[0], 10)


def test_columns_by_name_and_type(batch):
    assert sorted(batch.names()) == ["a.b", "choices", "id", "score"]
    assert batch.records() == ROWS
    assert batch.text("choices.1.text").to_pylist() == ["b", None, None]
    assert batch.text("a.b").to_pylist() == ["dotted", None, None]
    assert batch.integer_lists("choices.0.ids").to_pylist() == [[1, 2], None, [3]]
    assert batch.integers("id").to_pylist() == [1, None, 3]
    assert batch.numbers("score").to_pylist() == [None, None, 0.5]
    assert batch.by_row("id", np.array([False, True, True])) == {2: 3}
    assert (batch.has("id"), batch.has("choices.x"), batch.has("none")) == (True, False, False)
    offsets, choices = batch.items("choices")
    assert (offsets.tolist(), choices.values("text")) == ([0, 2, 2, 3], ["a", "b", None])
    assert not batch.rejections


def test_some_rows_keep_their_numbers_and_share_their_faults(batch):
    batch.reject(1, "first")
    some = batch.where(np.array([False, True, True]))
    assert some.integers("score").to_pylist() == [None, None]
    assert (some.rows.tolist(), some.records()) == ([11, 12], ROWS[1:])
    fault = "score is not a whole number but 0.5"
    assert (some.rejections, batch.rejections) == ({0: "first", 1: fault}, {1: "first", 2: fault})


def test_a_trial_of_some_rows_sees_only_those_and_rejects_none(batch):
    some = batch.where(np.array([False, True, True])).where(np.array([False, True]))
    trial = some.aside()
    assert (trial.integers("id").to_pylist(), trial.integers("score").to_pylist()) == ([3], [None])
    assert (list(trial.rejections), some.rejections, batch.rejections) == ([0], {}, {})


WORDS = st.text(st.sampled_from('ab"\\/\n\x01é語😀\ud83d\ude00 '), max_size=90)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=6,
)


def check_against_python(lines):
    cells, faults = json_cells(lines)
    batch, expected, errors = Batch(cells), [None] * len(lines), {}
    for index, line in enumerate(lines):
        try:
            expected[index] = parse_json(line or b"null")
        except ValueError as error:
            errors[index] = str(error)
    assert faults == errors
    assert repr(cells.values(None)) == repr(expected)
    objects = [value if isinstance(value, dict) else {} for value in expected]
    assert batch.names() == list(dict.fromkeys(key for one in objects for key in one))
    for key in (key for key in batch.names() if "." not in key and not key.isdecimal()):
        values = [one.get(key) for one in objects]
        assert repr(batch.values(key)) == repr(values)
        assert batch.text(key).to_pylist() == [v if isinstance(v, str) else None for v in values]


@settings(max_examples=60)
@given(st.lists(st.dictionaries(WORDS, VALUES, max_size=3), max_size=3), st.booleans())
def test_json_is_read_as_python_reads_it(rows, is_ascii):
    spelt = (json.dumps(row, ensure_ascii=is_ascii, indent=1 if is_ascii else None) for row in rows)
    check_against_python([text.encode(errors="surrogatepass") for text in spelt])


def test_json_with_any_one_byte_changed():
    line = rb'{"k":[1,-0.5e+3,true,null,{},NaN,-Infinity],"\u006b2":"\ud83d\ude00\n", "k":"z"}'
    others = [b"", *(bytes([byte]) for byte in b'{}[]",:\\u0-+.eE1 \t\x0c\x00\xffa')]
    check_against_python(
        [
            line[:at] + other + line[at + cut :]
            for at in range(len(line))
            for other in others
            for cut in (0, 1)
        ]
        + [line[:at] for at in range(len(line))]
        + [b'{"n":%s}' % (b"1" * 5000), b"\xef\xbb\xbf{}", b"1e999", b"[" * 20_000 + b"]" * 20_000]
    )


_PLAIN = st.integers(0, 10**18 - 1)
_ANY = st.one_of(_PLAIN, st.sampled_from([-1, 2**63 - 1, 2**63, 1.0, 1e3, "1", None, [1], True]))


@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    st.lists(st.one_of(st.none(), st.lists(_PLAIN), st.lists(_ANY, max_size=2), _ANY), max_size=3),
    st.sampled_from([None, 1]),
)
def test_whole_numbers_are_read_as_python_reads_them(values, indent):
    cells, _ = json_cells([json.dumps(value, indent=indent).encode() for value in values])
    for quick, plain in (JsonCells.lists, Cells.lists), (JsonCells._scalars, Cells._scalars):
        faults, expected_faults = {}, {}
        found = quick(cells, np.int64, "ids", faults.__setitem__)
        assert found.equals(plain(cells, np.int64, "ids", expected_faults.__setitem__))
        assert faults == expected_faults
