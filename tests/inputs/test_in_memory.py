"""The tables that a Python caller holds are read alike, whichever library made them."""

import datasets
import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tokmill.base.errors import UsageError
from tokmill.inputs.finding.search import FileSearch, find_files
from tokmill.inputs.format import all_formats
from tokmill.inputs.reading import Reading

ROWS = [
    {"text": f"row {n}" if n % 7 else None, "turns": [{"role": f"r{n}"}], "n": n} for n in range(50)
]
TABLE = pa.Table.from_pylist(ROWS)


def listed(*tables):
    return find_files(tables, FileSearch(all_formats()))


def read(file, *names, rows=None, is_peek=False):
    """Return the values of each named column, and check that the rows are numbered in order."""
    (shard,) = file.format.layout(file, one_shard=False).shards
    shard = shard._replace(batch_rows=8, rows=rows)
    row_numbers = []
    columns = {name: [] for name in names}
    for block in Reading(file, shard, names, is_peek=is_peek):
        batch = block.decode()
        row_numbers.extend(batch.rows)
        for name in names:
            columns[name].extend(batch.values(name))
    assert row_numbers == list(range(len(row_numbers)))
    return list(columns.values())


@pytest.mark.parametrize(
    "make",
    [
        lambda: TABLE,
        lambda: TABLE.to_reader(3),
        lambda: pd.DataFrame(ROWS).assign(unwanted=object()),
        lambda: pd.DataFrame(ROWS).set_index("text"),
        lambda: pl.DataFrame(ROWS),
        lambda: pl.DataFrame(ROWS).lazy(),
        lambda: pa.table(pl.DataFrame(ROWS)),
        lambda: duckdb.from_arrow(TABLE),
        lambda: datasets.Dataset(TABLE).with_format("numpy"),
        lambda: datasets.Dataset(TABLE).to_iterable_dataset(),
        lambda: datasets.IterableDataset.from_generator(lambda: iter(ROWS)),
    ],
)
def test_each_library_gives_the_same_rows_even_after_a_peek(make):
    (file,) = listed(make())
    assert read(file, "text", rows=5, is_peek=True) == [[row["text"] for row in ROWS[:5]]]
    texts, roles = read(file, "text", "turns.0.role")
    assert texts == [row["text"] for row in ROWS]
    assert roles == [f"r{n}" for n in range(50)]


def test_a_dataset_gives_the_rows_that_its_user_sees():
    chosen = datasets.Dataset(TABLE).select(range(5, 40)).filter(lambda row: row["n"] % 2)
    shuffled = chosen.shuffle(seed=1)
    doubled = chosen.with_transform(lambda rows: {"n": [2 * n for n in rows["n"]]})
    test, train = listed(datasets.DatasetDict(train=shuffled, test=doubled))
    assert train.name == "train"
    assert read(train, "n") == [list(shuffled["n"])]
    assert test.name == "test"
    assert read(test, "n") == [list(range(10, 80, 4))]


def test_a_pandas_column_of_mixed_objects():
    (file,) = listed(pd.DataFrame({"text": ["a", 5, None, float("nan"), ["b"]]}))
    assert read(file, "text") == [["a", 5, None, None, ["b"]]]


def test_a_stream_is_read_only_as_far_as_it_is_needed():
    taken = []

    def slices():
        for rows in TABLE.to_batches(5):
            taken.append(rows)
            yield rows

    (file,) = listed(pa.RecordBatchReader.from_batches(TABLE.schema, slices()))
    assert read(file, "n", rows=7) == [list(range(7))]
    assert len(taken) == 2


@pytest.mark.parametrize("value", [5, TABLE["text"]])
def test_what_is_not_a_table_is_refused(value):
    with pytest.raises(UsageError, match="cannot read a"):
        listed(value)
