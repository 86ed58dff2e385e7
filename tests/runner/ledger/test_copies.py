"""Equal contents whose rows have times or ids are a copy, and count once."""

import datetime as dt
import shutil
from pathlib import Path
from unittest import mock

import pytest

from tests import files
from tests.runner.ledger.logs import append, lines, numbers, write
from tokmill.inputs import contents
from tokmill.runner.ledger import copies
from tokmill.runner.ledger.memory import FolderMemory

LOG = "in/app.jsonl"
PLAIN = ()


@pytest.mark.parametrize("name", ["archive/app.jsonl", "backup.jsonl", "old/b.jsonl.gz"])
@pytest.mark.parametrize(("copied", "written"), [(3, 3), (3, 5), (40, 300), (4000, 4001)])
def test_without_a_folder(count, name, copied, written):
    write(LOG, lines(0, written))
    write(f"in/{name}", lines(0, copied))
    ran = count("in")
    assert ran.summary["rows"] == written
    assert ran.stderr.count("is a copy of") == 1


@pytest.mark.parametrize(
    ("row", "rows"),
    [
        ({}, 2),
        ({"user_id": 7, "model": "m", "response_time": 0.25, "text": "2026-03-01 was a day"}, 2),
        ({"id": None, "time": "", "ids": [1, 2]}, 2),
        ({"id": 0}, 1),
        ({"requestId": "r"}, 1),
        ({"created": 1772359200}, 1),
        ({"date": "2026-03-01"}, 1),
        ({"logged": "2026-03-01T10:00:00Z"}, 1),
        ({"spans": [{"startTimeUnixNano": "1772359200000000000"}]}, 1),
        ({"response": '{"id": "chatcmpl-1"}'}, 1),
    ],
)
def test_what_a_time_or_an_id_is(count, tmp_path, row, rows):
    for name in "ab":
        files.write_jsonl(tmp_path / f"in/{name}.jsonl", [{"text": "x"} | row])
    assert count("in").summary["rows"] == rows


def test_other_formats(count, tmp_path):
    for name in "ab":
        when = [dt.datetime(2026, 3, 1)]
        files.write_parquet(tmp_path / f"timed/{name}.parquet", {"text": ["x"], "w": when})
        files.write_parquet(tmp_path / f"bare/{name}.parquet", {"text": ["x"]})
        write(f"csv/{name}.csv", b"text,Timestamp\nx,1772359200\n")
        write(f"lines/{name}.log", b"Mar  1 10:00:00 host started\n")
    assert count("timed").summary["rows"] == 1
    assert count("bare").summary["rows"] == 2
    assert count("csv").summary["rows"] == 1
    assert count("lines", "--input-format", "lines").summary["rows"] == 1


def test_partitions_make_rows_differ(count):
    for folder in ("model=a", "model=b", "model=b/archive", "archive"):
        write(f"in/{folder}/app.jsonl", lines(0, 2))
    summary = count("in", "--group-by", "model").summary
    assert files.by_key(summary) == {("a",): 2, ("b",): 2}


def test_files_that_differ_early_are_not_hashed(count, monkeypatch):
    for number in range(20):
        write(f"in/{number}.jsonl", lines(0, 50) + lines(100 * number + 100, 100 * number + 400))
    monkeypatch.setattr(contents, "prefixes", None)
    assert count("in").summary["rows"] == 7000


@pytest.mark.parametrize("missing", [PLAIN, ("--missing", "keep")])
def test_a_copy_is_named_once_and_takes_over_from_its_original(counted, missing):
    write(LOG, lines(0, 3))
    counted(missing=missing)
    write("in/archive/app.jsonl", lines(0, 3))
    assert counted(missing=missing) == numbers(3)
    assert "archive/app.jsonl is a copy of" in counted.ran.stderr
    for end in (3, 5, 6):
        write(LOG, lines(0, end))
        assert counted(missing=missing) == numbers(end)
        assert counted.ran.stderr == ""
    write("in/archive/app.jsonl", lines(0, 7))
    Path(LOG).unlink()
    assert counted(missing=missing) == numbers(7)


@pytest.mark.parametrize("copied", [2, 5])
def test_a_copy_that_appears_after_the_original_has_expired(counted, copied):
    write(LOG, lines(0, 5))
    counted()
    write(LOG, lines(5, 7))
    counted()
    write("in/restored/monday.jsonl.gz", lines(0, copied))
    assert counted() == numbers(7)
    assert counted() == numbers(7)
    assert counted.ran.stderr == ""


def test_a_copy_that_gains_rows_of_its_own(counted):
    write(LOG, lines(0, 3))
    write("in/fork.jsonl", lines(0, 3))
    counted()
    append(LOG, lines(3, 5))
    append("in/fork.jsonl", lines(5, 7))
    assert counted() == numbers(7)
    write("in/fork.jsonl", lines(1, 3) + lines(5, 8))
    assert counted() == numbers(8)


@pytest.mark.parametrize("expired", [None, LOG, "in/archive/app.jsonl"])
@pytest.mark.parametrize("written", [3, 5])
def test_a_ledger_that_has_doubled_heals(counted, expired, written):
    write(LOG, lines(0, written))
    write("in/archive/app.jsonl", lines(0, 3))
    with (
        mock.patch.object(copies, "find_copies", return_value={}),
        mock.patch.object(FolderMemory, "as_json", return_value=None),
    ):
        assert len(counted()) == written + 3
    if expired:
        Path(expired).unlink()
    assert counted(missing=PLAIN) == numbers(written)
    shutil.rmtree("in/archive")
    assert counted(missing=PLAIN) == numbers(written)
