"""These tests split documents into pieces for retrieval: their text, their bounds and their fit."""

import csv
import itertools
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokmill
from tests import files, texts
from tests.oracles import tiktoken_encoding
from tokmill.runner import kept_columns

SPLIT = {"max_tokens": 12, "overflow": "split"}
FLAGS = ("--max-tokens=12", "--overflow=split")
LONG = "Thé river 🧭 runs to the sea, 世界.\n" * 9
DOCUMENTS = [LONG, "short", None, "", LONG.upper()]


def count(text):
    return len(tiktoken_encoding("o200k_base").encode_ordinary(text))


def assert_pieces_of(documents, rows, text_of):
    assert len(rows) > len(documents)
    for row in rows:
        document = documents[row["_row"]]
        if document is not None:
            assert text_of(row) == document[row["start"] : row["end"]]


@pytest.mark.parametrize("seed", range(12))
def test_pieces_fit_overlap_and_cover_their_document(seed):
    rng = random.Random(seed)
    limit = rng.randint(6, 40)
    overlap = rng.choice([0, rng.randrange(limit), limit - 1])
    documents = [*texts.random_texts(seed, 30), texts.real_documents(1)[0][:3000], None, ""]
    options = {"max_tokens": limit, "overlap": overlap, "overflow": "split", "keep": "text"}
    result = tokmill.tokenize(pa.table({"text": documents}), **options)

    rows = [row for row in result.rows.to_pylist() if row["_status"] == "ok"]
    assert_pieces_of(documents, rows, lambda row: row["text"])
    for number, group in itertools.groupby(rows, lambda row: row["_row"]):
        document = documents[number]
        pieces = list(group)
        assert [piece["piece"] for piece in pieces] == list(range(len(pieces)))
        assert (pieces[0]["start"], pieces[-1]["end"]) == (0, len(document))
        for piece in pieces:
            assert piece["ids"] == tiktoken_encoding("o200k_base").encode_ordinary(piece["text"])
            assert len(piece["ids"]) <= limit
        for before, after in itertools.pairwise(pieces):
            assert before["start"] < after["start"] <= before["end"] < after["end"]
            assert count(document[after["start"] : before["end"]]) <= overlap
        bounds = tokmill.get_encoding("o200k_base").chunks(document, limit, overlap=overlap)
        assert [(piece["start"], piece["end"]) for piece in pieces] == (bounds or [(0, 0)])
    totals = result.summary["totals"]
    assert totals["pieces"] == sum(row["tokens"] > 0 for row in rows)
    assert totals["dropped_tokens"] == 0
    assert totals["tokens"] == sum(len(row["ids"]) for row in rows)


@pytest.mark.parametrize(
    "kind",
    [pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())],
)
def test_only_the_text_column_is_cut(kind):
    column = pa.array(DOCUMENTS).cast(kind)
    table = pa.table({"text": column, "copy": DOCUMENTS, "id": range(5)})
    rows = tokmill.tokenize(table, keep=["text", "copy", "id"], **SPLIT).rows.to_pylist()
    assert_pieces_of(DOCUMENTS, rows, lambda row: row["text"])
    assert all((row["copy"], row["id"]) == (DOCUMENTS[row["_row"]], row["_row"]) for row in rows)


def test_the_structs_and_lists_of_polars_are_kept():
    polars = pytest.importorskip("polars")
    frame = polars.DataFrame({"doc": [{"body": LONG}, {"body": "a"}], "tags": [["x"], ["y", "z"]]})
    rows = tokmill.tokenize(
        frame, column="doc.body", keep=["doc", "tags"], **SPLIT
    ).rows.to_pylist()
    assert_pieces_of([LONG, "a"], rows, lambda row: row["doc"]["body"])
    assert (rows[-2]["tags"], rows[-1]["tags"]) == (["x"], ["y", "z"])


def test_bytes_stay_bytes_and_a_bad_row_stays_whole():
    table = pa.table({"text": [b"\xff" * 99, LONG.encode()]})
    bad, *rows = tokmill.tokenize(table, keep="text", on_bad_row="skip", **SPLIT).rows.to_pylist()
    assert (bad["text"], bad["end"]) == (b"\xff" * 99, None)
    assert b"".join(row["text"] for row in rows) == LONG.encode()


@pytest.mark.parametrize("suffix", ["parquet", "jsonl", "csv"])
def test_a_kept_column_that_holds_the_text_holds_each_piece(suffix, tmp_path):
    def holding(text):
        return {"id": 7, "parts": [{"body": "first"}, {"body": text}]}

    holders = [None if text is None else holding(text) for text in DOCUMENTS]
    path = tmp_path / f"in.{suffix}"
    if suffix == "parquet":
        files.write_parquet(path, {"doc": holders})
    elif suffix == "jsonl":
        files.write_jsonl(path, [{"doc": holder} for holder in holders])
    else:
        with path.open("w", newline="", encoding="utf-8") as file:
            cells = [[1, holder and json.dumps(holder)] for holder in holders]
            csv.writer(file).writerows([["n", "doc"], *cells])

    column = "doc.parts.1.body"
    kept = ["doc", column, "doc.parts.0.body"]
    rows = tokmill.tokenize(path, column=column, keep=kept, **SPLIT).rows.to_pylist()
    assert_pieces_of(DOCUMENTS, rows, lambda row: row[column])
    for row in rows:
        if row["_status"] == "ok":
            holder = row["doc"] if suffix == "parquet" else json.loads(row["doc"])
            assert (holder, row["doc.parts.0.body"]) == (holding(row[column]), "first")
        else:
            assert row["doc"] is None


def test_another_letter_case_is_the_text_column_only_where_the_format_says_so(tmp_path):
    with (tmp_path / "in.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["id", "Text"], [1, LONG]])
    rows = tokmill.tokenize(tmp_path / "in.csv", keep="Text", **SPLIT).rows.to_pylist()
    assert_pieces_of([LONG], rows, lambda row: row["Text"])

    table = pa.table({"text": [LONG], "Text": ["a title"]})
    assert set(tokmill.tokenize(table, keep="Text", **SPLIT).rows["Text"].to_pylist()) == {
        "a title"
    }


def test_copies_of_a_large_cell_share_memory_and_make_small_row_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(kept_columns, "_MOST_COPIED_BYTES", 1000)
    monkeypatch.setattr(kept_columns, "_SHARED_BLOCK_BYTES", 3000)
    monkeypatch.setattr("tokmill.runner.store.parts._GROUP_BYTES", 2000)
    monkeypatch.setattr("tokmill.runner.store.parts._MOST_TABLE_BYTES", 4000)
    pages = ["a" * 900, "b", None, "d", "e" * 3100]
    table = pa.table({"text": DOCUMENTS, "html": pages, "tags": [[page] for page in pages]})
    source = files.write_parquet(tmp_path / "in.parquet", table)
    result = tokmill.tokenize(source, keep=["html", "tags"], out=tmp_path / "out", **SPLIT)
    rows = result.rows.to_pylist()
    assert len(rows) == result.summary["totals"]["pieces"] + 2  # the null and the empty document
    assert all([row["html"]] == row["tags"] == [pages[row["_row"]]] for row in rows)
    (part,) = (tmp_path / "out/rows").glob("*.parquet")
    assert pq.ParquetFile(part).num_row_groups > 10


def test_the_pieces_of_a_repeated_document_are_left_out_together():
    table = pa.table({"text": [LONG, None, LONG, None]})
    result = tokmill.tokenize(table, unique_by="text", keep="text", **SPLIT)
    rows = [row for row in result.rows.to_pylist() if row["_status"] == "ok"]
    assert "".join(row["text"] for row in rows) == LONG
    assert (result.summary["duplicate_rows"], result.summary["totals"]["pieces"]) == (1, len(rows))


def test_the_answer_counts_the_pieces(tokmill_cli, tmp_path):
    source = files.write_jsonl(tmp_path / "in.jsonl", [LONG, "short"])
    ran = tokmill_cli("tokenize", source, *FLAGS, "--overlap=3", "-o", tmp_path / "out")
    said = f"{len(files.stored_rows(tmp_path / 'out'))} pieces"
    assert said in ran.stdout
    tokmill_cli("report", tmp_path / "out")
    assert said in (tmp_path / "out/report.html").read_text("utf-8")


def test_a_document_that_spells_special_tokens_counts_once():
    table = pa.table({"text": ["plain", "a b c <|endoftext|> " * 20, "<|endoftext|>"]})
    for limit in (2, 12):  # The first cuts every special token apart.
        notes = tokmill.tokenize(table, max_tokens=limit, overflow="split").summary["notes"]
        assert notes == tokmill.count(table).summary["notes"] == {"special_tokens_as_text": 2}


def test_an_overlap_that_leaves_no_room_is_refused(tokmill_cli, tmp_path):
    source = files.write_jsonl(tmp_path / "in.jsonl", [LONG])
    command = ("tokenize", source, *FLAGS, "-o", tmp_path / "out")
    tokmill_cli(*command, "--overlap=12").refused(2, "--overlap 12", "below 12")
    tokmill_cli(*command, "--overlap=11", "--eos").refused(2, "--overlap 11", "below 11")


def test_a_folder_of_documents_is_read_but_not_the_notes_beside_a_table(tmp_path):
    for name in ("a.md", "b/c.txt", "d.RST"):
        files.write_bytes(tmp_path / name, LONG.encode())
    rows = tokmill.tokenize(tmp_path, keep="text", **SPLIT).rows.to_pylist()
    assert_pieces_of([LONG], rows, lambda row: row["text"])
    assert {row["_file"] for row in rows} == {"a.md", "b/c.txt", "d.RST"}

    (tmp_path / "b/c.txt").unlink()
    files.write_bytes(tmp_path / "table.csv", b"id,text\n1,one\n")
    for source in (tmp_path, tmp_path / "*"):
        assert tokmill.count(source).rows["_file"].to_pylist() == ["table.csv"]


@pytest.mark.parametrize("flag", ["--group-by=text", "--mix=text"])
def test_a_key_that_is_too_long_to_copy_to_each_piece(tokmill_cli, tmp_path, monkeypatch, flag):
    source = files.write_jsonl(tmp_path / "in.jsonl", ["short", LONG])
    command = ("tokenize", source, *FLAGS, flag, "-o")
    assert tokmill_cli(*command, tmp_path / "fits").status == 0
    monkeypatch.setattr("tokmill.runner.grouping._MOST_BYTES_IN_COPIES", 1000)
    tokmill_cli(*command, tmp_path / "out").refused(2, "in.jsonl: row 1: text is too long")
    if flag == "--mix=text":  # A finished folder reads that column later.
        assert tokmill_cli("tokenize", source, *FLAGS, "-o", tmp_path / "later").status == 0
        tokmill_cli(*command, tmp_path / "later").refused(2, "in.jsonl: row 1: text is too long")
