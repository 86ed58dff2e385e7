"""`count_arrow`, `encode_arrow` and `replay_drafts` take the columns of other libraries."""

import datasets
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tokmill

TEXTS = ["hello world", None, "", "a\0b é"]
PROMPTS = [[1, 2, 3, 1], [], None, [7, 8]]
REPLIES = [[2, 3, 1, 2], [5], [1], [7, 8, 7, 8]]


def reordered_dataset(rows):
    """Return a dataset whose column `x` has these rows, though its table has them in reverse."""
    table = pa.table({"n": range(len(rows) + 1), "x": [rows[0], *rows[::-1]]})
    dataset = datasets.Dataset(table, fingerprint="given")  # it cannot make one on pyarrow 24
    return dataset.select(range(len(rows), 0, -1))


def transformed_column(rows):
    """Return a dataset's column that stores indices, which a transform turns into these rows."""

    def look_up(batch):
        return {"x": [rows[index] for index in batch["x"]]}

    return reordered_dataset([0, 1, 2, 3]).with_transform(look_up)["x"]


def series_with_nan(rows):
    return pd.Series([np.nan if row is None else row for row in rows], dtype=object)


MAKERS = {
    "list": list,
    "iterator": iter,
    "numpy": lambda rows: np.array(rows, object),
    "pandas": lambda rows: pd.Series(rows, index=[9, 3, 5, 1]),
    "pandas with NaN": series_with_nan,
    "pandas values": lambda rows: pd.Series(rows).array,
    "polars": pl.Series,
    "polars frame": lambda rows: pl.DataFrame({"x": rows}),
    "duckdb": lambda rows: duckdb.from_arrow(pa.table({"x": rows, "y": rows})).x,
    "datasets": lambda rows: reordered_dataset(rows)["x"],
    "datasets transformed": transformed_column,
    "dataset": lambda rows: reordered_dataset(rows).select_columns("x"),
}


@pytest.fixture(scope="module")
def encoding():
    return tokmill.get_encoding("cl100k_base")


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_any_column_gives_what_arrow_does(encoding, make):
    ids = [None if text is None else encoding.encode(text) for text in TEXTS]
    assert encoding.encode_arrow(make(TEXTS)).to_pylist() == ids
    assert encoding.count_arrow(make(TEXTS)).to_pylist() == [2, None, 0, len(ids[3])]
    expected = tokmill.replay_drafts(pa.array(PROMPTS), pa.array(REPLIES), "hf-lookup")
    assert tokmill.replay_drafts(make(PROMPTS), make(REPLIES), "hf-lookup") == expected


def test_the_types_that_only_one_library_has(encoding):
    texts = ["a\0b é", "hello", "a\0b é"]
    for column in (
        np.array(texts, np.str_),
        np.array(texts, np.dtypes.StringDType()),
        np.array([text.encode() for text in texts]),
        pd.Series(texts, dtype="category"),
        pl.Series(texts, dtype=pl.Categorical),
    ):
        assert encoding.encode_arrow(column).to_pylist() == encoding.encode_batch(texts)


def test_a_column_with_no_values_has_only_nulls(encoding):
    for empty in ([], np.array([]), pd.Series([np.nan])):
        assert encoding.count_arrow(empty).to_pylist() == [None] * len(empty)


def test_a_matrix_of_ids_is_a_column_in_any_layout():
    matrix = np.array([[1, 2], [2, 1], [1, 2]]).T
    expected = tokmill.replay_drafts(matrix.tolist(), matrix.tolist(), "hf-lookup")
    assert tokmill.replay_drafts(matrix, matrix.astype(">u2"), "hf-lookup") == expected


@pytest.mark.parametrize("wrong", ["text", {"a": "b"}, 5, ["a", 1], pl.DataFrame({"a": 1, "b": 2})])
def test_what_is_no_column_of_text_is_refused(encoding, wrong):
    with pytest.raises(TypeError):
        encoding.count_arrow(wrong)
