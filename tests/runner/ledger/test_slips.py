"""No slip in a command loses a ledger's history, and no quiet night fails it."""

from pathlib import Path
from unittest import mock

import pytest

from tests import files
from tests.runner.ledger.logs import HEARTBEAT, append, lines, numbers, write
from tokmill.runner.ledger.memory import FolderMemory

LOG = "in/app.jsonl"


@pytest.fixture
def truncated(counted):
    """Give a ledger whose log has been emptied since its run, and has filled again."""
    write(LOG, lines(0, 3))
    counted()
    write(LOG, lines(3, 5))
    return counted


@pytest.mark.parametrize("missing", [(), ("--missing", "fail")])
def test_a_ledger_stays_one_until_missing_drop(truncated, missing):
    assert truncated(missing=missing) == numbers(5)
    assert truncated(missing=("--missing", "drop")) == [3, 4]
    write(LOG, lines(5, 6))
    assert truncated(missing=missing) == [5]


def test_a_folder_with_no_memory_is_known_by_its_line_hashes(counted):
    write(LOG, lines(0, 3))
    with mock.patch.object(FolderMemory, "as_json", return_value=None):
        counted()
    write(LOG, lines(3, 5))
    assert counted(missing=()) == numbers(5)


@pytest.mark.parametrize(
    ("slip", "status", "words"),
    [
        (("--head", "1", "--overwrite"), 2, "is a ledger"),
        (("--sample", "50%", "--overwrite"), 2, "is a ledger"),
        (("--overwrite", "--where", "n>0"), 1, "would lose"),
    ],
)
def test_what_would_lose_rows_is_refused(truncated, count, slip, status, words):
    before = files.snapshot(Path("out"))
    count("in", "-o", "out", "--keep", "n", *slip).refused(status, words)
    assert files.snapshot(Path("out")) == before


def test_a_table_in_memory_is_refused(truncated):
    import pyarrow as pa

    import tokmill

    with pytest.raises(tokmill.UsageError, match="a ledger"):
        tokmill.count(pa.table({"text": ["x"], "n": [9]}), out="out", keep="n")


def test_a_job_file_is_checked_as_that_of_a_ledger(truncated, tokmill_cli):
    write("job.toml", b'[[job]]\ncommand = "count"\ninputs = ["in"]\nout = "out"\nkeep = ["n"]\n')
    Path(LOG).unlink()
    assert tokmill_cli("run", "job.toml").status == 0
    assert truncated() == numbers(3)


CALL = {
    "at": "2026-03-01T10:00:00Z",
    "team": "red",
    "text": "x",
    "model": "gpt-4o",
    "messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}],
    "spent": {"prompt_tokens": 5, "completion_tokens": 1},
}
FAILED_CALL = files.json_lines([{"model": "gpt-4o", "error": {"message": "overloaded"}}])


@pytest.mark.parametrize("gained", [HEARTBEAT, FAILED_CALL])
@pytest.mark.parametrize(
    "command",
    [
        "count --group-by team --group-by at:day",
        "chat --time-column at --usage-column spent --group-by team",
        "chat --column messages --map usage=spent",
        "tokenize --column text --keep team",
        "cache --time-column at --partition-by team",
        "drafts",
    ],
)
def test_a_log_that_gains_only_a_row_without_the_columns(
    tokmill_cli, tmp_path, monkeypatch, command, gained
):
    monkeypatch.chdir(tmp_path)

    def run(out):
        return tokmill_cli(*command.split(), "in", "-o", out, "--missing", "keep", "--json").summary

    files.write_jsonl(Path(LOG), [CALL])
    run("out")
    append(LOG, gained)
    assert files.figures(run("out")) == files.figures(run("clean"))
