"""A ledger follows the rotated files of a log that it is given by name or by a pattern."""

import logging.handlers
from pathlib import Path
from unittest import mock

import pytest

from tests.runner.ledger.logs import append, lines, numbers, write
from tokmill.inputs.finding.listing import InputRoot

LOG = "in/app.jsonl"
ROTATED_NAMES = [
    "app.jsonl.1",
    "app.jsonl.0.gz",
    "app.jsonl.gz",
    "app.jsonl-20260301.gz",
    "app.jsonl-20260301-1772359200",
    "app.jsonl.2026-03-01_10-00-00",
    "app.jsonl_2026-03-01T10:00:00Z",
    "app-20260301.jsonl.gz",
    "app-2026-03-01T10-00-00.000.jsonl",
    "app.2026-03-01_10-00-00_000000.jsonl",
    "app-2026-03-01.1.jsonl.gz",
    "app.1.jsonl",
    "app-1.jsonl.gz",
]


@pytest.mark.parametrize("name", ROTATED_NAMES)
@pytest.mark.parametrize("inputs", [LOG, "i*/app.jsonl", "in/*.jsonl"])
def test_the_rows_before_a_rotation_are_not_lost(counted, inputs, name):
    write(LOG, lines(0, 2, with_ids=False))
    counted(inputs=inputs)
    write(f"in/{name}", lines(0, 4, with_ids=False))
    write(LOG, lines(4, 5, with_ids=False))
    assert counted(inputs=inputs) == numbers(5)
    assert counted(inputs=inputs) == numbers(5)
    assert counted.ran.stderr == ""


def test_another_log_is_never_taken_for_a_rotation(counted):
    write(LOG, lines(0, 2))
    others = ["app.1.jsonl", "app-2.jsonl", "app2.jsonl", "app-2026.jsonl", "app-test.jsonl"]
    others += ["app.jsonl.bak", "app.jsonl.lock", "myapp.jsonl.1", "app.json.1", ".app.jsonl.1"]
    for number, name in enumerate(others, 10):
        write(f"in/{name}", lines(number, number + 1))
    assert counted(inputs=LOG) == numbers(2)
    write(LOG, lines(2, 3))
    assert counted(inputs=LOG) == numbers(3)


def test_a_doubtful_form_is_followed_once_it_has_shown_itself(counted):
    write(LOG, lines(0, 1))
    counted(inputs=LOG)
    write("in/app.2.jsonl", lines(0, 2))
    write("in/app.1.jsonl", lines(2, 3))
    write("in/app-1.jsonl", lines(50, 51))
    write(LOG, b"")
    assert counted(inputs=LOG) == numbers(3)
    write("in/app.2.jsonl", lines(3, 4))
    write("in/app.1.jsonl", lines(4, 5))
    assert counted(inputs=LOG) == numbers(5)


def test_the_first_run_takes_all_that_is_left_and_needs_no_live_log(counted, count):
    write(f"{LOG}.2.gz", lines(0, 2))
    write(f"{LOG}.1", lines(2, 3))
    count(LOG).refused(2, "no such file")
    count("in/ap.jsonl", "-o", "out", "--missing", "keep").refused(2, "no such file")
    assert counted(inputs=LOG) == numbers(3)
    for path in Path("in").iterdir():
        path.unlink()
    assert counted(inputs=LOG) == numbers(3)


def test_a_link_leads_to_the_rotated_files_of_its_log(counted):
    Path("link.jsonl").symlink_to(write(LOG, lines(0, 1)).absolute())
    counted(inputs="link.jsonl")
    write(f"{LOG}.1", lines(0, 2))
    write(LOG, lines(2, 3))
    assert counted(inputs="link.jsonl") == numbers(3)


def test_only_a_ledger_follows(count):
    write(LOG, lines(2, 3))
    write(f"{LOG}.1", lines(0, 2))
    assert count(LOG, "-o", "out").summary["rows"] == 1


def test_a_ledger_that_starts_to_follow_finds_what_it_has_missed(counted):
    for night in range(3):
        write(LOG, lines(3 * night, 3 * night + 2, with_ids=False))
        counted(inputs=LOG)
    write(f"{LOG}.2.gz", lines(0, 3, with_ids=False))
    write(f"{LOG}.1", lines(3, 6, with_ids=False))
    assert counted(inputs=LOG) == numbers(8)


def test_a_rotated_file_that_cannot_be_read_is_named(counted):
    write(LOG, lines(0, 1))
    write(f"{LOG}.1.zip", b"PK")
    assert counted(inputs=LOG) == [0]
    assert "app.jsonl.1.zip" in counted.ran.stderr


def test_a_named_log_is_read_although_its_folder_cannot_be_listed(counted):
    write(LOG, lines(0, 1))
    with mock.patch.object(InputRoot, "names", side_effect=PermissionError("closed")):
        assert counted(inputs=LOG) == [0]
    assert counted.ran.stderr.count("cannot be listed") == 1


@pytest.mark.parametrize("kind", ["RotatingFileHandler", "TimedRotatingFileHandler"])
def test_pythons_own_handlers(counted, kind):
    write(LOG, b"")
    handler = getattr(logging.handlers, kind)(LOG, backupCount=2)
    for night in range(4):
        append(LOG, lines(2 * night, 2 * night + 1))
        assert counted(inputs=LOG) == numbers(2 * night + 1)
        append(LOG, lines(2 * night + 1, 2 * night + 2))
        handler.rolloverAt = 1772359200 + 3600 * night
        handler.doRollover()
    handler.close()


@pytest.mark.parametrize(("name", "status"), [("lost+found", 0), ("private", 1)])
def test_only_lost_and_found_may_be_unreadable(count, monkeypatch, name, status):
    write(LOG, lines(0, 1))
    Path("in", name).mkdir()
    iterdir = Path.iterdir

    def guarded_iterdir(folder):
        if folder.name == name:
            raise PermissionError(13, "Permission denied", str(folder))
        return iterdir(folder)

    monkeypatch.setattr(Path, "iterdir", guarded_iterdir)
    assert count("in").status == status
