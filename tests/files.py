"""Tests of jobs make their inputs and read their outputs with these functions."""

import json

import pyarrow as pa
import pyarrow.parquet as pq

from tests.oracles import tiktoken_encoding


def tokens(*texts):
    """Count the tokens of all these texts with tiktoken's o200k_base. None counts as empty."""
    oracle = tiktoken_encoding("o200k_base")
    return sum(len(oracle.encode_ordinary(text or "")) for text in texts)


def write_parquet(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path


def write_bytes(path, content):
    """Write a file, and compress it if its name says so."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with pa.output_stream(path) as stream:
        stream.write(content)
    return path


def json_lines(rows):
    """Return the rows as JSON lines. A row that is not a dict becomes the value of `text`."""
    records = (row if isinstance(row, dict) else {"text": row} for row in rows)
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def write_jsonl(path, rows):
    return write_bytes(path, json_lines(rows))


def stored_rows(out, kind="rows"):
    """Return an output folder's rows in input order. Fail unless all parts have one schema."""
    tables = [pq.read_table(part) for part in (out / kind).glob("*.parquet")]
    return pa.concat_tables(tables).sort_by([("_file", "ascending"), ("_row", "ascending")])


def stored_summary(out):
    return json.loads((out / "summary.json").read_text())


def snapshot(folder):
    """Return the content of every file under a folder, apart from its lock."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != "lock")
    return {path: path.read_bytes() for path in files}


def figures(summary):
    """Return the parts of a summary that must be the same however the run went."""
    how_it_ran = ("shards", "seconds", "started", "files_without_input", "were_rejections_reported")
    return {key: value for key, value in summary.items() if key not in how_it_ran}


def by_key(summary, metric="tokens"):
    """Return each group's total of one metric, by the tuple of the group's key."""
    return {tuple(group["key"].values()): group["totals"][metric] for group in summary["groups"]}
