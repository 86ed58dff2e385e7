"""Files are read as people have them, and each way in which they can be wrong is named."""

import datetime as dt
import gzip

import pyarrow as pa
import pytest

from tests import files
from tests.files import json_lines, tokens, write_bytes, write_jsonl, write_parquet
from tokmill.tasks.count.job import Count

CLEAN = json_lines(["one two", None, "three \u2028 four"])


def file_names(summary):
    return [group["key"]["_file"] for group in summary["groups"]]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl.gz", CLEAN),
        ("a.jsonl.zst", CLEAN),
        ("A.NDJSON", CLEAN),
        ("a.json", CLEAN),
        ("a b [1].jsonl.2", CLEAN),
        ("bom.jsonl", b"\xef\xbb\xbf" + CLEAN.replace(b"\n", b"\n\xef\xbb\xbf")),
        ("crlf.jsonl", CLEAN.replace(b"\n", b"\r\n")),
        ("blank.jsonl", b"\n" + CLEAN.replace(b"\n", b"\n \t\r\n\n")),
        ("unended.jsonl", CLEAN.rstrip()),
        ("raw.jsonl", CLEAN.replace(rb"\u2028", "\u2028".encode())),
        ("nan.jsonl", CLEAN.replace(b"}", b', "score": NaN}')),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("chunk", [5, 1 << 20])
def test_json_lines_as_people_save_them(count, tmp_path, monkeypatch, name, content, chunk):
    monkeypatch.setattr("tokmill.inputs.open_file.CHUNK_BYTES", chunk)
    assert count(write_bytes(tmp_path / name, content), "-o", "out").summary["null_rows"] == 1
    rows = files.stored_rows(tmp_path / "out").to_pydict()
    assert rows["_row"] == [0, 1, 2]
    assert rows["tokens"] == [2, None, tokens("three \u2028 four")]


def test_gzip_members_that_were_appended(count, tmp_path):
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(CLEAN) * 3)
    assert count("a.jsonl.gz").summary["rows"] == 9


def test_half_a_surrogate_pair_is_the_replacement_character(tokmill_cli, tmp_path):
    path = write_bytes(tmp_path / "a.jsonl", rb'{"text":"cut \ud83d"}')
    assert tokmill_cli("tokenize", path, "-t", "r50k_base", "-o", tmp_path / "out").status == 0
    assert files.stored_rows(tmp_path / "out")["ids"].to_pylist() == [[8968, 20543]]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"text": "caf\xe9"}', "not valid UTF-8"),
        (b'{"text": "torn', "not valid JSON"),
        (b'["text"]', "not a JSON object"),
        (b'{"text": 5}', "text is not text but 5"),
        (b'{"text": ' + b"[" * 100_000, "nested too deeply"),
        (b'{"text": "' + b"x" * 3_000_000 + b'"}', "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_is_named_and_costs_only_itself(count, tmp_path, monkeypatch, line, cause):
    monkeypatch.setattr("tokmill.inputs.cutting.lines.MAX_ROW_BYTES", 200_000)
    monkeypatch.setattr("tokmill.inputs.open_file.CHUNK_BYTES", 50_000)
    write_bytes(tmp_path / "a.jsonl", CLEAN + b"\n" + line + b"\n" + CLEAN)
    count("a.jsonl").refused(1, "a.jsonl: row 3: line 5:", cause, "--on-bad-row skip")
    ran = count("a.jsonl", "--on-bad-row", "skip", "-o", "out")
    assert ran.summary["rows"] == 7
    assert ran.summary["null_rows"] == 2
    assert ran.summary["rejected_rows"] == 1
    assert "Skipped a.jsonl: row 3" in ran.stderr
    (rejected,) = files.stored_rows(tmp_path / "out", "rejected").to_pylist()
    assert rejected["_file"] == "a.jsonl"
    assert rejected["_row"] == 3
    assert cause in rejected["reason"]
    assert files.stored_rows(tmp_path / "out")["_status"][3].as_py() == "rejected"


def test_nesting_on_either_side_of_the_limit(count, tmp_path):
    nests = (b"[" * depth + b"]" * depth for depth in range(850, 1010))
    lines = [b'{"text": "x", "k": %s}\n' % nest for nest in nests]
    write_bytes(tmp_path / "a.jsonl", b"".join(lines))
    summary = count("a.jsonl", "--group-by", "k", "--on-bad-row", "skip").summary
    assert summary["totals"]["tokens"] + summary["rejected_rows"] == summary["rows"] == 160


def test_bad_rows_in_parquet(count, tmp_path, monkeypatch):
    monkeypatch.setattr("tokmill.inputs.batch.MAX_ROW_BYTES", 100)
    rows = [b"ok", b"caf\xe9 \xff", b"x", b"long" * 50, b"y"]
    teams = pa.array([b"a", b"a", b"a", b"a", b"\xff"]).view(pa.string())
    for column in (pa.array(rows), pa.array(rows).view(pa.string())):
        write_parquet(tmp_path / "a.parquet", {"text": column, "team": teams})
        count("a.parquet").refused(1, "a.parquet: row 1: text is not valid UTF-8")
        summary = count("a.parquet", "--on-bad-row", "skip", "--group-by", "team").summary
        assert [rejection["row"] for rejection in summary["first_rejections"]] == [1, 3, 4]
        assert summary["totals"] == {"tokens": 2, "bytes": 3}


def test_a_corrupt_file_fails_even_when_rows_are_skipped(count, tmp_path):
    columns = {"text": [f"row {n}" for n in range(5000)]}
    whole = write_parquet(tmp_path / "a.parquet", columns, write_page_checksum=True).read_bytes()
    damaged = {
        "cut.parquet": whole[:-100],
        "flipped.parquet": whole[:900] + b"\0\0\0" + whole[903:],
        "empty.parquet": b"",
        "cut.jsonl.gz": gzip.compress(CLEAN * 100)[:-20],
        "cut.jsonl.zst": pa.compress(CLEAN * 100, "zstd", asbytes=True)[:-5],
        "plain.jsonl.gz": CLEAN,
        "packed.jsonl": gzip.compress(CLEAN),
        "array.jsonl": b'[\n  {"text": "a"}\n]',
        "cut.json": b'[\n  {"text": "a"},',
        "cr.jsonl": CLEAN.replace(b"\n", b"\r"),
        "wide.jsonl": CLEAN.decode().encode("utf-16"),
    }
    for name, content in damaged.items():
        (tmp_path / name).write_bytes(content)
        count(name, "--on-bad-row", "skip").refused(1, name)


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl"])
def test_a_mistyped_column_lists_those_that_exist(count, tmp_path, name):
    write_parquet(tmp_path / "a.parquet", {"content": ["x"], "meta": [{"team": "a"}]})
    write_jsonl(tmp_path / "a.jsonl", [{"content": "x", "meta": {"team": "a"}}])
    count(name, "-o", "out").refused(2, "no column text", "content, meta, meta.team", "--column")
    count(name, "-c", "Content").refused(2, "such as content")
    count(name, "-c", "content", "--group-by", "team").refused(2, "no column team", "--group-by")
    count(name, "-c", "content", "--keep", "id").refused(2, "no column id", "--keep")
    assert not (tmp_path / "out").exists()


def test_other_mistakes_in_the_command(count, tmp_path):
    write_parquet(tmp_path / "a.parquet", {"text": ["x"], "n": [1], "tags": [["a"]], "Tokens": [1]})
    (tmp_path / "a.xlsx").write_text("text\nx\n")
    count("none.parquet").refused(2, "none.parquet: no such file")
    count("*.jsonl", "a.parquet").refused(2, "*.jsonl: matches no files")
    count("a.xlsx").refused(2, "unsupported format", ".csv", "--input-format")
    count("a.parquet", "--group-by", "n:year").refused(2, "COL:hour, :day, :week or :month")
    count("a.parquet", "-c", "n").refused(2, "n is int64, not text")
    count("a.parquet", "--group-by", "tags").refused(2, "cannot group by tags")
    assert "--head is given twice" in count("a.parquet", "--head", 1, "--head", 2).stderr
    count("a.parquet", "--keep", "_Row").refused(2, "clashes")
    count("a.parquet", "-t", "house-model").refused(2, "house-model")
    bucket = "s3://dummy:secret@bucket/out?endpoint_override=127.0.0.1:9&region=us-east-1"
    count("a.parquet", "-o", bucket).refused(2, "local or a mounted folder")
    count("ftp://name:secret@127.0.0.1/a.parquet").refused(2, "cannot open ftp://127.0.0.1/a")


def test_folders_globs_and_partitions(count, tmp_path):
    root = tmp_path / "my data [v1]"
    write_parquet(root / "team=a%20b/day=2026-01-02/part-0.parquet", {"text": ["one"]})
    write_jsonl(root / "team=__HIVE_DEFAULT_PARTITION__/day=20260103/part-0.json", ["one two"])
    write_parquet(root / "team=c/day=2026-02-01/x.parquet", {"text": ["a b c"], "team": ["own"]})
    hidden = ["_SUCCESS", ".x.parquet.crc", ".y.parquet", "_temporary/0/z.parquet"]
    for clutter in [*hidden, "info.json"]:
        write_bytes(root / clutter, b"junk")
    (root / "team=c/loop").symlink_to(root)

    ran = count(root, "--group-by", "team", "--group-by", "day:month")
    expected = {("a b", "2026-01"): 1, ("own", "2026-02"): 3, (None, "2026-01"): 2}
    assert files.by_key(ran.summary) == expected
    assert "not read, since their extension is not that of the data: info.json" in ran.stderr
    roundabout = root / "team=c/day=2026-02-01/../../team=a%20b"
    assert count(roundabout, root.as_uri()).summary["rows"] == 3
    for pattern, rows in (("**/*.parquet", 2), ("team=a*", 1), ("*/*/part-?.*", 2), ("**", 3)):
        assert count(root / pattern).summary["rows"] == rows, pattern
    names = file_names(count(root / "team=a*/*", "--group-by", "_file").summary)
    assert names == ["team=a%20b/day=2026-01-02/part-0.parquet"]


def test_files_of_one_name_are_told_apart(count, tmp_path):
    paths = [
        write_jsonl(tmp_path / name, ["x"]) for name in ("b/x/0.jsonl", "a/x/0.jsonl", "1.jsonl")
    ]
    names = file_names(count(*paths, "--group-by", "_file").summary)
    assert names == ["1.jsonl", "a/x/0.jsonl", "b/x/0.jsonl"]


def test_drifted_schemas_give_one_schema(count, tmp_path):
    arguments = ("in", "-o", "out", "--keep", "id", "--keep", "team", "--group-by", "team")
    teams = pa.array(["a"]).dictionary_encode()
    write_parquet(tmp_path / "in/1.parquet", {"text": ["x"], "id": pa.array([1], pa.int16())})
    write_parquet(tmp_path / "in/2.parquet", {"team": teams, "text": [b"y"], "id": [None]})
    assert count(*arguments).status == 0
    wide = {"text": ["z"], "id": [2**40], "team": pa.array(["a"], pa.large_string())}
    write_parquet(tmp_path / "in/3.parquet", wide)
    assert files.by_key(count(*arguments).summary) == {("a",): 2, (None,): 1}
    rows = files.stored_rows(tmp_path / "out").to_pydict()
    assert rows["id"] == [1, None, 2**40]
    assert rows["team"] == [None, "a", "a"]

    before = files.snapshot(tmp_path / "out")
    write_parquet(tmp_path / "in/4.parquet", {"text": ["x"], "id": ["four"]})
    count(*arguments).refused(1, "column id is int64 in", "3.parquet but string in", "4.parquet")
    write_parquet(tmp_path / "in/4.parquet", {"content": ["x"]})
    count(*arguments).refused(1, "4.parquet: has no column text")
    assert files.snapshot(tmp_path / "out") == before


def test_a_json_file_that_never_has_the_column(count, tmp_path):
    write_jsonl(tmp_path / "in/1.jsonl", [{"event": "start"}, "x"])
    write_jsonl(tmp_path / "in/2.jsonl", [{"content": "renamed"}])
    count("in").refused(1, "2.jsonl: no row has the column text")
    assert count("in", "--on-bad-row", "skip", "-o", "out").summary["null_rows"] == 2
    count("in", "-o", "out").refused(1, "2.jsonl: no row has the column text")


def test_a_csv_file_that_lacks_the_column(count, tmp_path):
    write_bytes(tmp_path / "in/1.csv", b"n,text\n1,x\n")
    write_bytes(tmp_path / "in/2.csv", b"n,content\n2,renamed\n")
    count("in").refused(1, "2.csv: no row has the column text")
    assert count("in", "--on-bad-row", "skip").summary["null_rows"] == 1


@pytest.mark.parametrize("rows_at_once", [1, 2, 100])
def test_json_fields_that_change_type(count, tmp_path, monkeypatch, rows_at_once):
    monkeypatch.setattr("tokmill.runner.bound_job.BATCH_ROWS", rows_at_once)
    monkeypatch.setattr("tokmill.runner.store.parts._GROUP_ROWS", 1)
    mixed = [None, 7 * 10**10, 7e10, 1.5, "70000000000", True, {"a": [1]}, 10**30]
    numbers = [None, 1, 2.5, 0, 1, 2, 3, 4]
    rows = [{"text": "x", "v": v, "n": n} for v, n in zip(mixed, numbers, strict=True)]
    write_jsonl(tmp_path / "a.jsonl", rows)
    summary = count("a.jsonl", "-o", "out", "--keep", "v", "--keep", "n", "--group-by", "v").summary
    kept = files.stored_rows(tmp_path / "out").to_pydict()
    assert kept["v"] == [
        None,
        "70000000000",
        "70000000000",
        "1.5",
        "70000000000",
        "true",
        '{"a":[1]}',
        str(10**30),
    ]
    assert kept["n"] == numbers
    assert files.by_key(summary) == {(v,): kept["v"].count(v) for v in kept["v"]}


END_OF_JANUARY = dt.datetime(2026, 1, 31, 23, 59, 59, tzinfo=dt.UTC)
SPELLINGS = [
    "2026-01-31",
    "2026-01-31T23:59:59.999999999Z",
    "2026-02-01 08:59+09:00",
    "20260131",
    " 2026/1/31 12:00:00 UTC",
    "2026-01-31t10:00:00z",
    "1769903999",
    "31 Jan 2026",
]


@pytest.mark.parametrize(
    "column",
    [
        pa.array([END_OF_JANUARY], pa.timestamp("ms")),
        pa.array([END_OF_JANUARY], pa.timestamp("ns", "Asia/Tokyo")),
        pa.array([END_OF_JANUARY.date()]),
        pa.array([int(END_OF_JANUARY.timestamp())], pa.int32()),
        pa.array([END_OF_JANUARY.timestamp() + 0.9]),
        *(pa.array([text]) for text in SPELLINGS),
    ],
    ids=lambda column: str(column.type),
)
def test_times_in_every_spelling(count, tmp_path, column):
    times = pa.concat_arrays([column, pa.nulls(1, column.type)])
    write_parquet(tmp_path / "a.parquet", {"text": ["x", "y z"], "at": times})
    summary = count("a.parquet", "--group-by", "at:day", "--group-by", "at:MONTH").summary
    assert files.by_key(summary) == {("2026-01-31", "2026-01"): 1, (None, None): 2}


@pytest.mark.parametrize(
    ("time", "cause"),
    [
        ("01/02/2026", "day first or month first"),
        ("yesterday", "is not a time"),
        ("2026-02-30", "not a day and a time that exist"),
        (20260131, "a date or Unix seconds"),
        ("46098.5", "a spreadsheet's number of a day"),
        (202603, "a date or Unix seconds"),
        (True, "is not a time"),
    ],
)
def test_a_time_that_is_unclear_is_a_bad_row(count, tmp_path, time, cause):
    write_jsonl(tmp_path / "a.jsonl", [{"text": "x", "at": None}, {"text": "x", "at": time}])
    count("a.jsonl", "--group-by", "at:day").refused(1, "row 1: line 2: at is", cause)


def test_a_list_cannot_be_compared_with_a_time(count, tmp_path):
    write_parquet(tmp_path / "a.parquet", {"text": ["x"], "at": [[1]]})
    count("a.parquet", "--where", "at < 2026-01-31").refused(1, "row 0", "cannot be compared")


def test_a_pandas_period_is_not_taken_for_seconds(count, tmp_path):
    period = {"ARROW:extension:name": "pandas.period", "ARROW:extension:metadata": '{"freq": "M"}'}
    month = pa.field("month", pa.int64(), metadata=period)
    table = pa.table([["x"], [672]], pa.schema([("text", pa.string()), month]))
    path = write_parquet(tmp_path / "a.parquet", table)
    run = count(path, "--group-by", "month:month")
    run.refused(2)
    # Once pandas has written any Parquet file, Arrow knows the type by its own name.
    assert "pandas Period" in run.stderr or "pandas.period" in run.stderr


def test_group_keys_of_other_types(count, tmp_path):
    keys = {
        "f": [float("nan"), None],
        "b": [b"x", b"x"],
        "d": [END_OF_JANUARY.date()] * 2,
        "t": [True] * 2,
    }
    write_parquet(tmp_path / "a.parquet", {"text": ["x", "y"], **keys})
    summary = count("a.parquet", *(f"--group-by={name}" for name in keys)).summary
    assert files.by_key(summary) == {(None, "x", "2026-01-31", True): 2}


@pytest.mark.parametrize(
    ("column", "key"),
    [
        (pa.array([bytes(15) + b"\1"], pa.uuid()), "00000000-0000-0000-0000-000000000001"),
        (pa.array(['{"a": 1}'], pa.json_()), '{"a": 1}'),
        (pa.array([1.5]).cast(pa.float16()), 1.5),
        (pa.array([0], pa.timestamp("ms", "No/Where")), "1970-01-01 00:00:00.000"),
    ],
    ids=["uuid", "json", "float16", "zone"],
)
def test_group_keys_that_arrow_cannot_sort_or_print(count, tmp_path, column, key):
    write_parquet(tmp_path / "~a.parquet", {"text": ["x"], "key": column})
    ran = count("~a.parquet", "--group-by", "key", "--keep", "key", "-o", "~out")
    assert files.by_key(ran.summary) == {(key,): 1}


def test_a_hundred_thousand_groups(count, tokmill_cli, tmp_path):
    users = [n % 100_000 for n in range(250_000)]
    write_parquet(tmp_path / "a.parquet", {"text": ["x"] * len(users), "user": users})
    totals = files.by_key(count("a.parquet", "--group-by", "user", "-o", "out").summary)
    assert totals == {(user,): 3 if user < 50_000 else 2 for user in range(100_000)}
    shown = tokmill_cli("count", "a.parquet", "--group-by", "user").stdout
    assert "largest of 100,000 groups" in shown


def test_batches_follow_the_size_of_rows_as_they_are_read(count, tmp_path, monkeypatch):
    sizes = []
    measure = Count.measure

    def note_size_and_measure(job, batch):
        sizes.append(len(batch))
        return measure(job, batch)

    monkeypatch.setattr(Count, "measure", note_size_and_measure)
    column = pa.array(["word " * 100_000] * 100)  # the file stores it once
    for stored in (column, column.dictionary_encode()):
        assert count(write_parquet(tmp_path / "a.parquet", {"text": stored})).summary["rows"] == 100
    assert max(sizes) == 8
