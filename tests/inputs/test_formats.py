"""Each format is read as people save it."""

import bz2
import csv
import datetime as dt
import io
import json
import lzma
import os
import subprocess
import sys

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tokmill
from tests import files
from tests.files import json_lines, tokens, write_bytes, write_jsonl, write_parquet

ROWS = [
    {"id": "007", "text": 'one; "two",\nthree'},
    {"id": "12345678901234567890", "text": "vier fünf"},
]
TABLE = pa.Table.from_pylist(ROWS)


def as_csv(separator=",", rows=ROWS, end="\r\n"):
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0], delimiter=separator, lineterminator=end)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


def as_arrow(new_writer):
    sink = pa.BufferOutputStream()
    with new_writer(sink, TABLE.schema) as writer:
        writer.write_table(TABLE, max_chunksize=1)
    return sink.getvalue().to_pybytes()


SAVED = {
    "comma.csv": as_csv(),
    "excel.csv": b"\xef\xbb\xbfExport of March;\r\n;\r\n" + as_csv(";") + b";\r\n\r\n",
    "tabs.csv": as_csv("\t"),
    "a.tsv": as_csv("\t", end="\n"),
    "a.csv.gz": as_csv().replace(b"id,text", b"ID,Text"),
    "data.json": json.dumps(ROWS, indent=2).encode(),
    "one-line.json": b"\xef\xbb\xbf" + json.dumps(ROWS).encode(),
    "a.jsonl.xz": lzma.compress(json_lines(ROWS)),
    "a.jsonl.bz2": bz2.compress(json_lines(ROWS)),
    "file.arrow": as_arrow(pa.ipc.new_file),
    "stream.arrow": as_arrow(pa.ipc.new_stream),
}


@pytest.mark.parametrize("chunk", [64, 1 << 20])
@pytest.mark.parametrize("name", SAVED)
def test_every_format_gives_the_same_rows(tmp_path, monkeypatch, name, chunk):
    monkeypatch.setattr("tokmill.inputs.open_file.CHUNK_BYTES", chunk)
    if name.endswith(".gz"):
        write_bytes(tmp_path / name, SAVED[name])  # which compresses it
    else:
        (tmp_path / name).write_bytes(SAVED[name])
    rows = tokmill.count(tmp_path, keep="id").rows.select(["_row", "id", "tokens"]).to_pylist()
    assert rows == [
        {"_row": n, "id": row["id"], "tokens": tokens(row["text"])} for n, row in enumerate(ROWS)
    ]


@settings(max_examples=60)
@given(
    st.lists(st.text(' ,;\t"\n\rxé[]{}\\', min_size=1), min_size=1, max_size=6),
    st.sampled_from(",;\t"),
)
def test_any_text_survives_csv_and_json(tmp_path_factory, texts, separator):
    folder = tmp_path_factory.mktemp("texts")
    rows = [{"n": n, "text": text} for n, text in enumerate(texts)]
    saved = {"a.csv": as_csv(separator, rows), "a.json": json.dumps(rows, indent=1).encode()}
    for name, content in saved.items():
        found = tokmill.count(write_bytes(folder / name, content), keep="text").rows
        assert found["text"].to_pylist() == texts


def test_a_space_after_each_separator_is_in_no_cell(tmp_path):
    typed = b'n, text\n1, one\n"2, b", " two, \n""2"", x"\n3,three\n4,  four\n5, 5" disk\n'
    found = tokmill.count(write_bytes(tmp_path / "a.csv", typed), keep=["n", "text"]).rows
    assert found["text"].to_pylist() == ["one", ' two, \n"2", x', "three", " four", '5" disk']
    assert found["n"].to_pylist() == ["1", "2, b", "3", "4", "5"]
    plain = tokmill.count(write_bytes(tmp_path / "b.csv", b"n,text\n1, one\n"), keep="text").rows
    assert plain["text"].to_pylist() == [" one"]


@pytest.mark.parametrize("text", ["a; b; c; d; e", "| a | b | c | d |", "a\tb\tc\td"])
def test_text_that_is_full_of_another_separator_is_no_header(count, tmp_path, text):
    write_bytes(tmp_path / "a.csv", as_csv(rows=[{"n": n, "text": text} for n in range(5)]))
    assert count("a.csv").summary["totals"]["tokens"] == 5 * tokens(text)


def test_one_unwanted_column_below_a_title_is_a_missing_column(count, tmp_path):
    write_bytes(tmp_path / "in/a.csv", b"text\none\n")
    write_bytes(tmp_path / "in/b.csv", b'""\nother\ntwo\n')
    ran = count("in")
    ran.refused(1, "b.csv", "column text")
    assert "'other' is taken for the header, so the lines above it are not read" in ran.stderr


def test_one_pretty_printed_object_is_one_row(count, tmp_path):
    write_bytes(tmp_path / "a.json", json.dumps(ROWS[0] | {"more": [{}]}, indent=4).encode())
    assert count("a.json").summary["totals"]["tokens"] == tokens(ROWS[0]["text"])


def test_json_in_a_cell_and_in_arrows_json_type(count, tmp_path):
    cell = json.dumps({"turns": [{"text": "one two"}]})
    write_bytes(tmp_path / "a.csv", as_csv(rows=[{"n": 1, "body": cell}]))
    write_parquet(tmp_path / "a.parquet", {"body": pa.array([cell], pa.json_())})
    for name in ("a.csv", "a.parquet"):
        assert count(name, "-c", "body.turns.0.text").summary["totals"]["tokens"] == 2


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", b"n,text\n1,a\n2,b,c\n3,d\n", "row 1: line 3: the row has 3 cells"),
        ("a.csv", b"n,text\n1,a\n2,caf\xe9\n3,d\n", "row 1: line 3: text is not valid UTF-8"),
        ("a.json", b'[{"text": "a"},\n5,\n{"text": "d"}]', "row 1: line 2: the item is not a JSON"),
    ],
)
def test_a_bad_row_is_named_and_costs_only_itself(count, tmp_path, name, content, cause):
    count(write_bytes(tmp_path / name, content)).refused(1, name, cause)
    summary = count(name, "--on-bad-row", "skip").summary
    assert summary["rejected_rows"] == 1
    assert summary["totals"]["tokens"] == 2


@pytest.mark.parametrize(
    ("condition", "kept"), [("score > 1", ["two", "up"]), ("score <= 1", ["down"])]
)
def test_nan_and_infinity_are_ordered_alike_in_every_format(tmp_path, condition, kept):
    scores = {"two": 2.0, "none": float("nan"), "up": float("inf"), "down": float("-inf")}
    rows = [{"text": text, "score": score} for text, score in scores.items()]
    paths = [
        write_bytes(tmp_path / "a.csv", as_csv(rows=rows)),
        write_jsonl(tmp_path / "a.jsonl", rows),
        write_parquet(tmp_path / "a.parquet", pa.Table.from_pylist(rows)),
    ]
    for path in paths:
        assert tokmill.count(path, where=condition, keep="text").rows["text"].to_pylist() == kept


def test_other_than_utf8_is_said_to_be_so(count, tmp_path):
    utf16 = as_csv().decode().encode("utf-16")
    count(write_bytes(tmp_path / "a.csv", utf16)).refused(1, "UTF-8")


@pytest.mark.parametrize(
    ("name", "content", "status", "words"),
    [
        ("a.csv", b'"text\n', 1, "has no header. Each of its first lines has a misplaced quote"),
        ("a.csv", b"text,text\na,b\n", 1, "has two columns named text. Rename one"),
        ("a.parquet.gz", b"PAR1", 2, "compressed as a whole. Decompress it first"),
    ],
)
def test_a_file_that_is_refused_is_told_what_to_do(count, tmp_path, name, content, status, words):
    count(write_bytes(tmp_path / name, content)).refused(status, name, words)


def test_a_table_that_has_lost_a_file_names_it(count, tmp_path):
    state = {"_data_files": [{"filename": "data-0.arrow"}]}
    write_bytes(tmp_path / "saved/state.json", json.dumps(state).encode())
    count("saved").refused(1, "this saved dataset lists files that do not exist", "data-0.arrow")


def test_text_files_whole_and_by_line(count, tmp_path):
    write_bytes(tmp_path / "in/a/1.txt", b"one two\r\n\r\nthree\n")
    write_bytes(tmp_path / "in/b/2.txt", b"\xef\xbb\xbffour")
    whole = count("in", "--group-by", "_dir").summary
    assert files.by_key(whole) == {("a",): tokens("one two\r\n\r\nthree\n"), ("b",): 1}
    by_line = count("in", "--input-format", "lines").summary
    assert by_line["rows"] == 3
    assert by_line["totals"]["tokens"] == 4


def test_stray_files_never_join_the_data(count, tmp_path):
    write_jsonl(tmp_path / "in/a.jsonl", ["one"])
    for name in ("README.txt", "stats.csv", "info.json"):
        write_bytes(tmp_path / "in" / name, b"text\nstray\n")
    assert count("in").summary["rows"] == 1


def test_parts_with_no_extension_and_names_that_are_not_utf8(count, tmp_path):
    write_parquet(tmp_path / "hive/000000_0", {"text": ["one"]})
    (tmp_path / "odd").mkdir()
    (tmp_path / "odd" / os.fsdecode(b"caf\xe9.jsonl")).write_bytes(json_lines(["two"]))
    summary = count("hive", "odd", "--group-by", "_file", "-o", "out").summary
    assert files.by_key(summary) == {("000000_0",): 1, (r"caf\xe9.jsonl",): 1}


def test_a_saved_dataset_is_read_without_its_caches(count, tmp_path):
    import datasets

    datasets.DatasetDict(train=datasets.Dataset(TABLE)).save_to_disk(tmp_path / "saved")
    datasets.load_from_disk(tmp_path / "saved").map(lambda row: row)
    assert list(tmp_path.glob("saved/train/cache-*.arrow"))
    assert count("saved").summary["rows"] == 2


def test_a_delta_table_counts_its_live_files(count, tmp_path):
    import deltalake

    for _ in range(5):
        deltalake.write_deltalake(tmp_path / "t", pa.table({"text": ["x"] * 50}), mode="overwrite")
    assert count("t").summary["rows"] == count("t/*.parquet").summary["rows"] == 50


@pytest.mark.parametrize(
    ("marker", "name"),
    [(".hoodie/hoodie.properties", "Hudi"), ("metadata/v1.metadata.json", "Iceberg")],
)
def test_other_tables_are_refused_by_name(count, tmp_path, marker, name):
    write_parquet(tmp_path / "t/data/a.parquet", {"text": ["x"]})
    write_bytes(tmp_path / "t" / marker, b"{}")
    count("t").refused(2, name)


def test_int96_times_do_not_wrap_around(count, tmp_path):
    columns = {"text": ["x"], "at": [dt.datetime(9999, 12, 31)]}
    write_parquet(tmp_path / "a.parquet", columns, use_deprecated_int96_timestamps=True)
    assert files.by_key(count("a.parquet", "--group-by", "at:day").summary) == {("9999-12-31",): 1}


@pytest.mark.parametrize(
    ("piped", "options"),
    [(json_lines(ROWS), []), (as_csv(), ["--input-format", "csv", "-o", "out"])],
    ids=["streamed", "saved"],
)
def test_stdin(tmp_path, piped, options):
    command = [sys.executable, "-m", "tokmill_jobs", "count", "-", "--json", *options]
    ran = subprocess.run(command, input=piped, cwd=tmp_path, capture_output=True, check=True)
    assert json.loads(ran.stdout)["totals"]["tokens"] == tokens(*TABLE["text"].to_pylist())


@pytest.mark.parametrize(
    ("time", "options", "period"),
    [
        *((1772359200 * 1000**unit, "day", "2026-03-01") for unit in range(4)),
        *((date, "day", "2026-03-14") for date in ("14.03.2026", "14/03/2026", "3/14/2026")),
        ("01/02/2026", "day --date-order dmy", "2026-02-01"),
        ("01/02/2026 11:30 PM", "hour --date-order mdy", "2026-01-02T23"),
        ("2026-03-01T23:30:00Z", "day --timezone Asia/Tokyo", "2026-03-02"),
        ("2026-03-01T23:30:00", "day --timezone Asia/Tokyo", "2026-03-01"),
        ("2027-01-01", "week", "2026-W53"),
    ],
)
@pytest.mark.parametrize("neighbour", [None, "2026-03-01", 1772359200.5])
def test_a_time_means_the_same_beside_any_other(count, tmp_path, time, options, period, neighbour):
    write_jsonl(tmp_path / "a.jsonl", [{"text": "x", "at": time}, {"text": "", "at": neighbour}])
    summary = count("a.jsonl", *f"--group-by at:{options}".split()).summary
    assert files.by_key(summary)[(period,)] == 1


@pytest.mark.parametrize("time", [202601, 2026030112, "202601"])
@pytest.mark.parametrize("neighbour", [None, "2026-03-01", 1772359200.5])
def test_digits_that_could_be_a_date_are_never_taken_for_seconds(count, tmp_path, time, neighbour):
    write_jsonl(tmp_path / "a.jsonl", [{"text": "x", "at": neighbour}, {"text": "x", "at": time}])
    count("a.jsonl", "--group-by", "at:day").refused(1, "row 1")


def test_a_large_id_beside_a_float_keeps_its_digits(count, tmp_path):
    for name, value in (("a", 2**60 + 1), ("b", 0.5)):
        write_jsonl(tmp_path / f"in/{name}.jsonl", [{"text": "x", "id": value}])
    summary = count("in", "--group-by", "id", "--keep", "id", "-o", "out").summary
    assert files.by_key(summary) == {("0.5",): 1, (str(2**60 + 1),): 1}
