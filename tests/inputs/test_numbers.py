"""The search finds each number above zero with its path, in JSON and in Arrow's columns alike."""

import json
import random
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from tests.inputs.json_samples import random_object, with_one_edit
from tests.naive import numbers as naive
from tokmill.inputs.batch import Batch
from tokmill.inputs.cells.arrow import ArrowCells
from tokmill.inputs.cells.json import JsonCells
from tokmill.inputs.numbers import kernels
from tokmill.inputs.numbers.search import MOST_TEXTS_IN_TEXTS

KEYS = ["a", "b", "key", "name", "value", "sum", "é", 'q"q', "back\\", "it's", "k" * 70]
TEXTS = ["", "x", "12", "1,200", "$0.50", " 7 ", "1e3", "0", "-4", "5 m", "a\\", "]", "it's: 5"]
NUMBERS = [0, 3, 1200, -5, 0.25, 1e-7, 2.5e20, None, True]


def json_batch(lines):
    offsets = np.cumsum([0, *map(len, lines)])
    cells, _ = JsonCells.checked(
        np.frombuffer(b"".join(lines), np.uint8), offsets[:-1], offsets[1:]
    )
    return Batch(cells)


def found_in(batch, is_entered=lambda _: True):
    found = batch.search(np.ones(len(batch), bool), lambda _: True, is_entered)
    paths = [found.paths[code] for code in found.path_codes]
    return sorted(zip(found.rows.tolist(), paths, rounded(found.values), strict=True))


def rounded(values):
    return [float(f"{value:.9g}") for value in values]


def random_value(rng, depth):
    kind = rng.choice(["object", "list", "json", "text", "number"] if depth else ["text", "number"])
    if kind == "object":
        return random_fields(rng, depth - 1)
    if kind == "list":  # Only the first of a list's own numbers is found, so each has at most one.
        items = [random_fields(rng, depth - 1) for _ in range(rng.randrange(3))]
        return [rng.choice(NUMBERS), *items]
    if kind == "json":
        return json.dumps(random_fields(rng, depth - 1), ensure_ascii=rng.random() < 0.5)
    return rng.choice(TEXTS if kind == "text" else NUMBERS)


def random_fields(rng, depth):
    fields = {key: random_value(rng, depth) for key in rng.sample(KEYS, rng.randrange(5))}
    for label in fields.keys() & {"key", "name"}:
        fields[label] = rng.choice(["label", "other label", None])
    return fields


def test_a_string_ends_at_its_quote_wherever_its_backslashes_fall():
    texts = ["x" * start + "\\" * count for start in range(55, 70) for count in range(5)]
    rows = [{"a": text + ending, "b": 1} for text in texts for ending in ("", '", "c": 2')]
    found = found_in(json_batch([json.dumps(row).encode() for row in rows]))
    assert found == [(index, ".b", 1) for index in range(len(rows))]


def test_the_kernels_agree_with_their_twin():
    rng = random.Random(0)
    rows = [random_fields(rng, depth=3) for _ in range(1500)]
    lines = [json.dumps(row, indent=rng.choice([None, 1])).encode() for row in rows]
    expected = [
        (index, path, *rounded([value]))
        for index, row in enumerate(rows)
        for path, value in naive.numbers_in(row)
    ]
    assert len(expected) > 1000
    assert found_in(json_batch(lines)) == sorted(expected)


def test_numbers_as_text_agree_with_their_twin():
    data = np.frombuffer("".join(TEXTS).encode(), np.uint8)
    offsets = np.cumsum([0, *map(len, TEXTS)])
    values = np.empty(len(TEXTS))
    kernels.read_numbers(data, offsets[:-1], offsets[1:], values)
    assert rounded(values) == list(map(naive.number_in_text, TEXTS))


def test_arrow_gives_what_json_does():
    rows = [
        {"a": 1, "b": {"c": [{"d": 2.5}, {"d": 0}], "e": '{"f": "3"}'}, "g": "4"},
        {
            "a": None,
            "b": None,
            "g": "x",
            "p": [{"key": "k", "value": {"v": 5}}, {"value": {"v": 6}}],
        },
    ]
    array = pa.array([{"p": None}, *rows])[1:]
    as_json = json_batch([json.dumps(row).encode() for row in rows])
    assert found_in(Batch(ArrowCells(array))) == found_in(as_json)
    assert len(found_in(as_json)) == 6


@pytest.mark.parametrize(
    ("column", "path"),
    [
        (pa.array([Decimal("0.5")]), ".c"),
        (pa.array([0.5], pa.float16()), ".c"),
        (pa.array(["0.5"]).dictionary_encode(), ".c"),
        (pa.array(['{"k": 0.5}']).dictionary_encode(), ".c.k"),
        (pa.array(['{"k": 0.5}'], pa.json_()), ".c.k"),
        (pa.array(['{"k": 0.5}'], pa.string_view()), ".c.k"),
        (pa.array([b'{"k": 0.5}']), ".c.k"),
        (pa.array([[("k", 0.5), ("z", 0)]], pa.map_(pa.string(), pa.float64())), ".c.k"),
        (pa.array([[(1, 0.5)]], pa.map_(pa.int8(), pa.float64())), ".c.value"),
        (pa.array([[0.5]], pa.list_(pa.float32(), 1)), ".c[]"),
    ],
)
def test_columns_of_any_type(column, path):
    assert (0, path, 0.5) in found_in(Batch(ArrowCells(pa.record_batch({"c": column}))))


@pytest.mark.parametrize(
    "text",
    [
        'event: end\ndata: {"n": 0}\n\ndata: {"n": 5}\n\ndata: [DONE]',
        'It\'s done [1 of 2]: {"n": 5}',
        "{'m': None, 'said': \"it's\", 'n': 5}",
        '{"n": 5, "cut": "sho',
    ],
)
def test_json_among_other_text(text):
    assert found_in(json_batch([json.dumps({"log": text}).encode()])) == [(0, ".log.n", 5)]


def test_text_that_is_not_entered_is_not_searched():
    batch = json_batch([json.dumps({"a": '{"n": 1}', "b": '{"n": 2}'}).encode()])
    assert found_in(batch, is_entered=lambda path: path != ".a") == [(0, ".b.n", 2)]


def test_a_needless_column_is_passed_over():
    rows = [{"a": {"n": 1}, "b": {"n": 2}}, {"b": 3, "c": {"a": {"n": 4}}}]
    batch = json_batch([json.dumps(row).encode() for row in rows])
    found = batch.search(np.ones(2, bool), lambda _: True, lambda _: True, needless="a")
    assert (found.rows.tolist(), found.values.tolist()) == ([0, 1, 1], [2, 3, 4])


def test_many_paths_and_long_ones():
    wide = {f"k{number}": 1 for number in range(5000)}
    deep = {"x" * 1000 + "last": 2}
    for _ in range(150):
        deep = {"level": deep}
    found = found_in(json_batch([json.dumps(row).encode() for row in (wide, deep)]))
    assert len(found) == 5001
    _, path, _ = found[-1]
    assert path.startswith(".level.level.")
    assert path.endswith("xlast")
    assert len(path) <= kernels.PATH_ROOM


def test_text_that_is_nested_too_often_makes_a_bad_row():
    text = '{"n": 1}'
    for _ in range(MOST_TEXTS_IN_TEXTS):
        escaped = text.replace("\\", "\\u005c").replace('"', "\\u0022")
        text = f'{{"t": "{escaped}"}}'
    batch = json_batch([text.encode()])
    assert found_in(batch) == []
    assert "nested over 16 times" in batch.rejections[0]


def test_any_bytes_are_walked_within_their_own_row():
    rng = random.Random(0)
    texts = [with_one_edit(rng, random_object(rng)) for _ in range(2000)] + [b"{" * 100_000]
    cells = [cell for text in texts for cell in (text, b'{"n": 7}')]
    found = found_in(Batch(ArrowCells(pa.record_batch({"c": pa.array(cells, pa.binary())}))))
    assert [find for find in found if find[0] % 2] == [
        (row, ".c.n", 7) for row in range(1, len(cells), 2)
    ]
