"""An old folder is upgraded when it is opened, but only a run that goes ahead changes it."""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import pytest

from tests import files
from tests.released.test_folders import COMMANDS, FOLDERS

NAME = "format-1/megatron"


@pytest.fixture
def tokenize(tokmill_cli, tmp_path, monkeypatch):
    shutil.copytree(FOLDERS / NAME, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return lambda *more: tokmill_cli(*COMMANDS[NAME].split(), "in", "-o", "out", "--json", *more)


def query(statement):
    with contextlib.closing(sqlite3.connect("out/_state/manifest.sqlite")) as manifest:
        return [cell for (cell,) in manifest.execute(statement)]


def test_a_refused_run_leaves_the_old_format(tokenize, tmp_path):
    before = files.snapshot(tmp_path / "out")
    tokenize("--group-by", "id").refused(2, "other options")
    assert files.snapshot(tmp_path / "out") == before
    assert query("PRAGMA user_version") == [1]


def test_a_run_stores_the_upgrade_and_rewrites_no_rows(tokenize, tmp_path):
    rows_before = files.snapshot(tmp_path / "out/rows")
    assert tokenize().summary["shards"] == {"computed": 0, "reused": 2}
    assert files.snapshot(tmp_path / "out/rows") == rows_before
    assert query("PRAGMA user_version") == [3]
    facts = [json.loads(cell) for cell in query("SELECT facts FROM shards ORDER BY file")]
    assert sorted(shard["name"] for shard in facts) == ["a.jsonl", "b.parquet"]
    facts = [json.loads(cell) for cell in query("SELECT facts FROM bundles")]
    assert [bundle["metrics"] for bundle in facts] == [["tokens"], ["tokens"]]


def test_a_damaged_part_of_an_old_folder_is_computed_again(tokenize, tmp_path):
    min((tmp_path / "out/rows").iterdir()).write_bytes(b"cut")
    assert tokenize().summary["shards"] == {"computed": 1, "reused": 1}


def test_a_duplicate_of_format_2_counts_again_without_its_input(tokmill_cli, tmp_path, monkeypatch):
    """The last call of one file is a duplicate of the other's first, which is then taken out."""
    name = "format-2/logprobs-ledger"
    shutil.copytree(FOLDERS / name, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    with contextlib.closing(sqlite3.connect("out/_state/manifest.sqlite")) as manifest, manifest:
        manifest.execute("UPDATE files SET location = ? || '/in/' || name", [str(tmp_path)])
    corrected = Path("in/b.jsonl")
    corrected.write_text(corrected.read_text().splitlines(keepends=True)[1])
    clean = tokmill_cli("logprobs", "in", "-o", "clean", "--json").summary

    Path("in/a.jsonl").unlink()
    arguments = [*COMMANDS[name].split(), "in", "-o", "out", "--json", "--corrected", corrected]
    ran = tokmill_cli(*arguments)
    assert ran.summary["duplicate_rows"] == 0
    assert ran.summary["scored_rows"] == clean["scored_rows"]
    compared = ["_file", "_row", "_status", "position", "token_text", "logprob"]
    rows = [files.stored_rows(Path(out)).select(compared) for out in ("out", "clean")]
    assert rows[0] == rows[1]
