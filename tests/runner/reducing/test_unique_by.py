"""These tests ask which of the rows that share a `--unique-by` key is counted."""

from pathlib import Path

import pytest

import tokmill
from tests import files

PRICE = 2.5  # of a million prompt tokens
FAILED = {"id": "x", "model": "gpt-4o", "error": {"message": "overloaded"}, "status_code": 500}
NO_CALL = {"id": "x", "event": "done"}


def call(millions, key="x", **others):
    usage = {"prompt_tokens": millions * 10**6, "completion_tokens": 0}
    return {"id": key, "model": "gpt-4o", "usage": usage, **others}


def write(name, *rows):
    files.write_jsonl(Path("in", name), rows)


@pytest.fixture
def bill(tokmill_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *more: tokmill_cli("chat", "in", "--unique-by", "id", "--json", *more).summary


def millions_in(summary):
    return summary["totals"]["cost_usd"] / PRICE


@pytest.mark.parametrize(
    "oldest_first",
    [
        ["app.jsonl.10.gz", "app.jsonl.2.gz", "app.jsonl.1", "app.jsonl.0", "app.jsonl"],
        ["app.jsonl-20251231.gz", "app.jsonl-20260101", "app.jsonl"],
        ["app.jsonl.2026-03-09", "app.jsonl.2026-03-10", "app.jsonl"],
        ["app.10.jsonl", "app.2.jsonl", "app.1.jsonl", "app.jsonl"],
        ["app_2026-03-01.jsonl", "app_2026-03-02.jsonl.gz", "app.jsonl"],
        ["old/app.jsonl.2", "old/app.jsonl.1", "app.jsonl"],
        # These are no rotated logs, so their names decide.
        ["train.1.jsonl", "train.10.jsonl", "train.2.jsonl"],
        ["corpus.jsonl.00", "corpus.jsonl.09", "corpus.jsonl.10"],
        ["a.jsonl", "a.jsonl.gz", "a/b.jsonl", "a0.jsonl"],
    ],
    ids=lambda names: names[0],
)
def test_the_files_of_a_log_are_in_the_order_of_time(bill, oldest_first):
    for number, name in enumerate(oldest_first, 1):
        write(name, call(number))
    assert millions_in(bill()) == len(oldest_first)
    assert tokmill.chat("in").rows["_file"].to_pylist() == oldest_first


def test_an_expired_file_keeps_its_place_in_time(bill):
    def counted():
        return millions_in(bill("-o", "out", "--missing", "keep"))

    write("app.jsonl", call(2))
    write("app.jsonl.1", call(1))
    assert counted() == 2
    # The live log is rotated twice between two runs, so it was never seen under another name.
    Path("in/app.jsonl").unlink()
    Path("in/app.jsonl.1").rename("in/app.jsonl.3")
    assert counted() == 2
    Path("in/app.jsonl.3").unlink()
    assert counted() == 2
    write("app.jsonl.1", call(3))
    assert counted() == 3
    Path("in/app.jsonl.1").unlink()
    write("app.jsonl.1", call(4))
    assert counted() == 4
    Path("in/app.jsonl.1").unlink()
    assert counted() == 4


@pytest.mark.parametrize("rows", [(call(1), NO_CALL), (NO_CALL, call(1))])
def test_a_null_row_is_no_repeat(bill, rows):
    write("log.jsonl", *rows)
    summary = bill()
    assert millions_in(summary) == 1
    assert (summary["null_rows"], summary["duplicate_rows"]) == (1, 0)


@pytest.mark.parametrize("rows", [(call(1), FAILED), (FAILED, call(1))])
def test_a_failed_call_gives_way_to_a_paid_one(bill, rows):
    write("log.jsonl", *rows)
    summary = bill()
    assert millions_in(summary) == 1
    assert summary["duplicate_rows"] == 1


def test_an_empty_id_is_no_id_but_other_empty_text_is_a_value(bill):
    write("log.jsonl", call(1, "", team="a"), call(2, "", team="a"), call(4, team=""))
    write("more.jsonl", call(8, team=""))
    assert millions_in(bill()) == 11
    assert millions_in(bill("--unique-by", "team")) == 11


def test_empty_documents_repeat_each_other(count):
    write("texts.jsonl", "", "a", "")
    assert count("in", "--unique-by", "text").summary["duplicate_rows"] == 1
