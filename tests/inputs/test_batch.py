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
        return Batch(ArrowCells(pa.array(ROWS)), first_row=10)
    cells, _ = json_cells([json.dumps(row).encode() for row in ROWS])
    return Batch(cells, first_row=10)


def test_columns_by_name_and_type(batch):
    assert sorted(batch.names()) == ["a.b", "choices", "id", "score"]
    assert batch.records() == ROWS
    assert batch.text("choices.1.text").to_pylist() == ["b", None, None]
    assert batch.text("a.b").to_pylist() == ["dotted", None, None]
    assert batch.integer_lists("choices.0.ids").to_pylist() == [[1, 2], None, [3]]
    assert batch.integers("id").to_pylist() == [1, None, 3]
    assert batch.numbers("score").to_pylist() == [None, None, 0.5]
    assert batch.by_row("id", np.array([False, True, True])) == {2: 3}
    assert batch.has("id")
    assert not batch.has("choices.x")
    assert not batch.has("none")
    offsets, choices = batch.items("choices")
    assert offsets.tolist() == [0, 2, 2, 3]
    assert choices.values("text") == ["a", "b", None]
    assert not batch.rejections


def test_chosen_rows_keep_their_numbers_and_share_their_faults(batch):
    batch.reject(1, "first")
    chosen = batch.where(np.array([False, True, True]))
    assert chosen.integers("score").to_pylist() == [None, None]
    assert chosen.rows.tolist() == [11, 12]
    assert chosen.records() == ROWS[1:]
    fault = "score is not a whole number but 0.5"
    assert chosen.rejections == {0: "first", 1: fault}
    assert batch.rejections == {1: "first", 2: fault}


def test_a_trial_of_chosen_rows_sees_only_those_and_rejects_none(batch):
    last_row = batch.where(np.array([False, True, True])).where(np.array([False, True]))
    trial = last_row.aside()
    assert trial.integers("id").to_pylist() == [3]
    assert trial.integers("score").to_pylist() == [None]
    assert list(trial.rejections) == [0]
    assert last_row.rejections == {}
    assert batch.rejections == {}


WORDS = st.text(st.sampled_from('ab"\\/\n\x01é語😀\ud83d\ude00 '), max_size=90)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=6,
)


def parsed_by_python(lines):
    """Return each line's value, or None, and the faults of the lines that are not JSON."""
    values = [None] * len(lines)
    faults = {}
    for index, line in enumerate(lines):
        try:
            values[index] = parse_json(line or b"null")
        except ValueError as error:
            faults[index] = str(error)
    return values, faults


def check_against_python(lines):
    cells, faults = json_cells(lines)
    expected, expected_faults = parsed_by_python(lines)
    assert faults == expected_faults
    # NaN is not equal to itself, so values are compared as text.
    assert repr(cells.values(None)) == repr(expected)

    batch = Batch(cells)
    records = [value if isinstance(value, dict) else {} for value in expected]
    assert batch.names() == list(dict.fromkeys(key for record in records for key in record))
    for key in batch.names():
        if "." in key or key.isdecimal():  # such a name also reaches into objects and lists
            continue
        values = [record.get(key) for record in records]
        texts = [value if isinstance(value, str) else None for value in values]
        assert repr(batch.values(key)) == repr(values)
        assert batch.text(key).to_pylist() == texts


@settings(max_examples=60)
@given(st.lists(st.dictionaries(WORDS, VALUES, max_size=3), max_size=3), st.booleans())
def test_json_is_read_as_python_reads_it(rows, is_ascii):
    indent = 1 if is_ascii else None
    texts = [json.dumps(row, ensure_ascii=is_ascii, indent=indent) for row in rows]
    check_against_python([text.encode(errors="surrogatepass") for text in texts])


def test_json_with_any_one_byte_changed():
    line = rb'{"k":[1,-0.5e+3,true,null,{},NaN,-Infinity],"\u006b2":"\ud83d\ude00\n", "k":"z"}'
    edits = [b"", *(bytes([byte]) for byte in b'{}[]",:\\u0-+.eE1 \t\x0c\x00\xffa')]
    lines = []
    for at in range(len(line)):
        for edit in edits:
            lines.append(line[:at] + edit + line[at:])
            lines.append(line[:at] + edit + line[at + 1 :])
    cut_short = [line[:at] for at in range(len(line))]
    long_number = b'{"n":%s}' % (b"1" * 5000)
    deep_list = b"[" * 20_000 + b"]" * 20_000
    check_against_python([*lines, *cut_short, long_number, b"\xef\xbb\xbf{}", b"1e999", deep_list])


COUNTS = st.integers(0, 10**18 - 1)
ANYTHING = COUNTS | st.sampled_from([-1, 2**63 - 1, 2**63, 1.0, 1e3, "1", None, [1], True])
CELLS = st.none() | st.lists(COUNTS) | st.lists(ANYTHING, max_size=2) | ANYTHING


@settings(max_examples=100)
@given(st.lists(CELLS, max_size=3), st.sampled_from([None, 1]))
def test_whole_numbers_are_read_as_python_reads_them(values, indent):
    cells, _ = json_cells([json.dumps(value, indent=indent).encode() for value in values])
    for by_kernel, by_python in (
        (JsonCells.lists, Cells.lists),
        (JsonCells._scalars, Cells._scalars),
    ):
        faults = {}
        expected_faults = {}
        found = by_kernel(cells, np.int64, "ids", faults.__setitem__)
        expected = by_python(cells, np.int64, "ids", expected_faults.__setitem__)
        assert found.equals(expected)
        assert faults == expected_faults
