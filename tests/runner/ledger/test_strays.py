"""A ledger follows a log to the folder below it, and to the names that people give old logs."""

import os
from pathlib import Path

import pytest

from tests.runner.ledger.logs import lines, numbers, write

LOG = "in/app.jsonl"


def bare(start, end):
    return lines(start, end, with_ids=False)


@pytest.mark.parametrize("inputs", [LOG, "in", "in/*.jsonl"])
@pytest.mark.parametrize("name", ["app.jsonl.old", "app.jsonl_{}", "old/app.jsonl.{}.gz"])
def test_from_then_on(counted, inputs, name):
    write(LOG, bare(0, 1))
    counted(inputs=inputs)
    write(LOG, b"")
    for night in range(3):
        write(f"in/{name.format(night)}", bare(2 * night, 2 * night + 2))
        assert counted(inputs=inputs) == numbers(2 * night + 2)
        assert counted.ran.stderr == ""


def test_a_log_that_the_shell_has_left_out(counted):
    write(LOG, bare(0, 1))
    write("in/b.jsonl", bare(1, 2))
    counted(inputs="in/*.jsonl")
    Path("in/b.jsonl").unlink()
    write("in/b.jsonl.1", bare(1, 3))
    write("in/c.jsonl.1", bare(9, 10))
    assert counted(inputs=LOG) == numbers(3)


@pytest.mark.parametrize(("live", "expected"), [(b"", [0, 1]), (bare(2, 3), [2])])
def test_a_log_that_was_empty(counted, live, expected):
    os.utime(write(LOG, b""), (100, 100))
    counted(inputs=LOG)
    os.utime(write("in/app.1.jsonl", bare(0, 2)), (200, 200))
    write(LOG, live)
    assert counted(inputs=LOG) == expected
    assert ("app.1.jsonl may have been rotated" in counted.ran.stderr) == bool(live)
    counted(inputs=LOG)
    assert counted.ran.stderr == ""


def test_the_backup_of_a_trim_is_not_followed(counted):
    write(LOG, bare(0, 4))
    counted(inputs=LOG)
    write(f"{LOG}.bak", bare(0, 4))
    write(LOG, bare(2, 5))
    assert counted(inputs=LOG) == numbers(5)


def test_a_log_that_is_absent_while_all_its_rows_lie_below(counted):
    write(LOG, bare(0, 1))
    counted(inputs=LOG)
    Path(LOG).unlink()
    write("in/old/app.jsonl.1", bare(0, 2))
    assert counted(inputs=LOG) == counted(inputs=LOG) == numbers(2)
