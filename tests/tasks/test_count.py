"""These tests hold `count` to the reference tokenizer, and check what it prints."""

import json
import math
import os
import pty
import random
import subprocess
import sys
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests import files, texts
from tests.files import tokens, write_jsonl, write_parquet

ROWS = ["hello world", None, "", "中文 <|endoftext|>", "longer than twelve bytes, for a view"]


@pytest.mark.parametrize(
    "kind",
    [
        *map(pa.type_for_alias, ["string", "large_string", "string_view", "binary", "binary_view"]),
        pa.dictionary(pa.int8(), pa.string()),
    ],
    ids=str,
)
def test_every_kind_of_text_column(count, tmp_path, kind):
    write_parquet(tmp_path / "a.parquet", {"text": pa.array(["cut off", *ROWS], kind)[1:]})
    summary = count("a.parquet", "-o", "out").summary
    sizes = [None if row is None else len(row.encode()) for row in ROWS]
    assert (summary["rows"], summary["null_rows"], summary["rejected_rows"]) == (5, 1, 0)
    assert summary["totals"] == {"tokens": tokens(*ROWS), "bytes": sum(filter(None, sizes))}
    assert summary == json.loads((tmp_path / "out/summary.json").read_text())
    assert files.stored_rows(tmp_path / "out").to_pydict() == {
        "_file": ["a.parquet"] * 5,
        "_row": [0, 1, 2, 3, 4],
        "_status": ["ok", "null", "ok", "ok", "ok"],
        "tokens": [None if row is None else tokens(row) for row in ROWS],
        "bytes": sizes,
    }


def test_dots_reach_into_structs_unless_a_column_has_that_name(count, tmp_path):
    nested = [{"body": {"text": "one two"}, "n": 1}, {"body": None, "n": 2}, None]
    write_parquet(tmp_path / "a.parquet", {"doc": nested, "a.b": ["x", "y", "z"]})
    write_jsonl(tmp_path / "a.jsonl", [{"doc": doc, "a.b": "x"} for doc in nested])
    for name in ("a.parquet", "a.jsonl"):
        summary = count(name, "-c", "doc.body.text", "--group-by", "doc.n").summary
        assert summary["null_rows"] == 2
        assert files.by_key(summary) == {(1,): 2, (2,): 0, (None,): 0}
        assert count(name, "-c", "a.b").summary["totals"]["tokens"] == 3


def test_no_rows_at_all(count, tokmill_cli, tmp_path):
    empty = {"text": pa.array([], pa.string()), "id": pa.array([], pa.int32())}
    write_parquet(tmp_path / "in/a.parquet", empty)
    pq.ParquetWriter(tmp_path / "in/no-groups.parquet", pa.table(empty).schema).close()
    write_jsonl(tmp_path / "in/b.jsonl", [])
    summary = count("in", "-o", "out", "--keep", "id", "--group-by", "id").summary
    assert summary["rows"] == 0
    assert summary["totals"] == {"tokens": 0, "bytes": 0}
    assert summary["groups"] == []
    assert set(summary["percentiles"]["tokens"].values()) == {None}
    assert files.stored_rows(tmp_path / "out").schema.field("id").type == pa.int32()
    assert "0 tokens in 0 rows" in tokmill_cli("count", "in").stdout


def test_figures_are_exact_with_any_number_of_workers(count, tmp_path, small_shards):
    documents = texts.random_texts(1, 1013)
    rng = random.Random(1)
    teams = [rng.choice(["a", "b", None]) for _ in documents]
    write_parquet(tmp_path / "a.parquet", {"text": documents, "team": teams}, row_group_size=64)
    runs = [count("a.parquet", "--group-by", "team", "--workers", n, "-o", n) for n in (1, 2, 7)]
    summary = runs[0].summary
    counts = list(map(tokens, documents))
    assert all(files.figures(run.summary) == files.figures(summary) for run in runs)
    assert summary["shards"] == {"computed": 8, "reused": 0}
    assert files.stored_rows(tmp_path / "7")["tokens"].to_pylist() == counts

    ranked = sorted(counts)
    middle = {f"p{p}": ranked[math.ceil(p * len(ranked) / 100) - 1] for p in (50, 90, 99)}
    assert summary["percentiles"]["tokens"] == {"min": ranked[0], **middle, "max": ranked[-1]}
    bins = summary["histograms"]["tokens"]
    for histogram_bin in bins:
        inside = [n for n in counts if histogram_bin["from"] <= n <= histogram_bin["to"]]
        assert histogram_bin["rows"] == len(inside)
    assert sum(histogram_bin["sum"] for histogram_bin in bins) == sum(counts)

    query = """
        SELECT a.team, sum(tokens)
        FROM '2/rows/*.parquet' r
        JOIN read_parquet('a.parquet', file_row_number = true) a ON _row = a.file_row_number
        GROUP BY 1
    """
    assert files.by_key(summary) == {(team,): n for team, n in duckdb.sql(query).fetchall()}


def test_threads_share_one_row_group(count, tmp_path, small_shards):
    documents = texts.random_texts(2, 900)
    write_parquet(tmp_path / "a.parquet", {"text": documents})
    assert count("a.parquet", "--workers", 5, "-o", "out").summary["shards"]["computed"] == 1
    (part,) = (tmp_path / "out/rows").iterdir()
    assert pq.read_table(part)["tokens"].to_pylist() == list(map(tokens, documents))


def test_head_takes_the_first_rows_in_input_order(count, tmp_path, small_shards):
    write_jsonl(tmp_path / "in/a.jsonl", ["a"] * 20)
    write_parquet(tmp_path / "in/b.parquet", {"text": ["b c"] * 300}, row_group_size=100)
    write_jsonl(tmp_path / "in/c.jsonl", ["d e f"] * 20)
    for head, expected_tokens in ((3, 3), (20, 20), (155, 290), (321, 623), (999, 680)):
        summary = count("in", "--head", head, "-o", "out", "--overwrite").summary
        assert summary["rows"] == min(head, 340)
        assert summary["totals"]["tokens"] == expected_tokens
        assert len(files.stored_rows(tmp_path / "out")) == summary["rows"]
    count("in", "-o", "out").refused(2, "head was 999")


def test_the_table_shows_text_as_text(tokmill_cli, tmp_path):
    labels = ["[bold red]x[/]", "\x1b]0;title\x07\n", "long " * 50]
    path = write_parquet(tmp_path / "a.parquet", {"text": ["word " * 2000] * 3, "[b]": labels})
    shown = tokmill_cli("count", path, "--verbose", "--group-by", "[b]").stdout
    assert shown.startswith("6,003 tokens in 3 rows")
    assert all(text in shown for text in ("[bold red]x[/]", r"\x1b]0;title\x07\n", "[b]", "p99"))
    assert "1,025 - 2,048" in shown
    assert "\x1b" not in shown


def test_a_terminal_gets_a_progress_bar_on_stderr(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", ["hello"])
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "tokmill_jobs", "count", path, "--json"]
    env = os.environ | {"TERM": "xterm"}
    ran = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, env=env, check=True)
    assert json.loads(ran.stdout)["totals"]["tokens"] == 1
    assert b"100%" in os.read(screen, 1 << 16)


def test_a_full_disk_behind_stdout(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", ["a"])
    command = [sys.executable, "-m", "tokmill_jobs", "count", path]
    with Path("/dev/full").open("w") as full:
        ran = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert ran.returncode == 1
    assert ran.stderr.endswith("cannot write the summary to stdout: No space left on device.\n")
