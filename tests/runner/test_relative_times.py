"""These tests set the present, and choose rows by times that are relative to it."""

import datetime as dt
import pickle
from pathlib import Path

import pytest

from tests import files
from tokmill.tasks.count import CountOptions

# In Berlin it is 01:30 on 30 March, and the clocks went forward on the day before.
NOW = dt.datetime(2026, 3, 29, 23, 30, tzinfo=dt.UTC)
HOURS = 400


@pytest.fixture
def hours_chosen(count, monkeypatch):
    """Give a function that counts a log with a row for each hour before now."""
    monkeypatch.setattr("tokmill.runner.present.now", lambda: int(NOW.timestamp()) * 10**6)
    times = (NOW - dt.timedelta(hours=hours) for hours in range(1, HOURS + 1))
    files.write_jsonl(Path("log.jsonl"), [{"text": "a", "at": at.isoformat()} for at in times])
    return lambda options: count("log.jsonl", "--time-column", "at", *options.split())


@pytest.mark.parametrize(
    ("options", "rows"),
    [
        ("--since 24h", 24),
        ("--since 1D", 24),
        ("--since 7d --timezone Europe/Berlin", 168),
        ("--since 1.5d --until 6hours", 30),
        ("--since 2w", 336),
        ("--since 99999999999999999999d", HOURS),
        ("--since today", 23),
        ("--since Today --timezone Europe/Berlin", 1),
        ("--since yesterday --until today", 24),
        ("--since YESTERDAY --until today --timezone Europe/Berlin", 23),
    ],
)
def test_a_relative_time_counts_back_from_now(hours_chosen, options, rows):
    assert hours_chosen(options).summary["rows"] == rows


def test_a_time_that_moves_cannot_be_stored(hours_chosen, tokmill_cli):
    hours_chosen("--until today -o out").refused(2, "--until today moves", "--out")
    Path("jobs.toml").write_text('command = "count"\ninputs = "log.jsonl"\nout = "o"\nsince = "7d"')
    tokmill_cli("run", "jobs.toml").refused(2, "--since 7d moves")
    assert not Path("out").exists()


def test_a_worker_is_sent_the_time_that_the_run_began_with(monkeypatch):
    monkeypatch.setattr("tokmill.runner.present.now", lambda: 48 * 3600 * 10**6)
    sent = pickle.dumps(CountOptions(inputs="log.jsonl", since="24h"))
    monkeypatch.setattr("tokmill.runner.present.now", lambda: 0)
    assert pickle.loads(sent).since == "1970-01-02T00:00:00+00:00"
