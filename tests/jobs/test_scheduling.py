"""These tests cover what a scheduled run relies on: budgets, job files and exit statuses."""

import json
import subprocess
import sys

import pytest

from tests.files import write_jsonl

USAGE = [
    {"text": "one two three four five", "team": "red", "at": "2026-03-01"},
    {"text": "one two", "team": "red", "at": "2026-03-02"},
    {"text": "one", "team": "blue", "at": "2026-03-02"},
    {"text": "one two three four", "team": "blue", "at": None},
]
GROUPS = ("--group-by", "team", "--group-by", "at:day")


@pytest.mark.parametrize(
    ("options", "over"),
    [
        ("--budget tokens=12", []),
        ("--budget tokens=11.5 --budget rows=1e3", [({}, 12)]),
        ("--budget tokens=5 --budget-per team", [({"team": "red"}, 7)]),
        ("--budget tokens=7 --budget-per at:day", [({"at:day": None}, 4)]),
        ("--budget tokens=9 --budget-per at:day", []),
        (
            "--budget tokens=3 --budget-per at",
            [({"at:day": "2026-03-01"}, 5), ({"at:day": None}, 4)],
        ),
        (
            "--budget tokens=1 --budget-per at --budget-per team",
            [
                ({"at:day": "2026-03-01", "team": "red"}, 5),
                ({"at:day": "2026-03-02", "team": "red"}, 2),
                ({"at:day": None, "team": "blue"}, 4),
            ],
        ),
        (
            "--budget tokens=4 --budget-per team --budget-for team=red tokens=7",
            [({"team": "blue"}, 5)],
        ),
        ("--budget tokens=11 --budget-for team=red tokens=6", [({}, 12), ({"team": "red"}, 7)]),
        (
            "--budget-per at --budget-for team=blue tokens=0",
            [({"at:day": "2026-03-02", "team": "blue"}, 1), ({"at:day": None, "team": "blue"}, 4)],
        ),
    ],
)
def test_budgets(count, tmp_path, options, over):
    ran = count(write_jsonl(tmp_path / "a.jsonl", USAGE), "-o", "out", *GROUPS, *options.split())
    assert [(entry["key"], entry["value"]) for entry in ran.summary["over_budget"]] == over
    assert ran.status == (3 if over else 0)
    assert ("Over budget" in ran.stderr) == bool(over)
    assert ("no at:day, which may be of any period: 1" in ran.stderr) == ("per at" in options)
    assert (tmp_path / "out/summary.json").exists()


def test_a_row_from_the_future_does_not_hide_the_latest_day(count, tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [*USAGE[:3], {"text": "x", "at": "2999-01-01"}])
    ran = count(path, *GROUPS, "--budget", "tokens=3", "--budget-per", "at")
    (over,) = ran.summary["over_budget"]
    assert over["key"] == {"at:day": "2026-03-01"}


@pytest.mark.parametrize(
    ("period", "newest", "checked"),
    [
        ("day", "2026-03-02T00:30", ["2026-03-01", "2026-03-02"]),
        ("month", "2026-03-01T23:59", ["2026-02", "2026-03"]),
        ("month", "2026-03-02T00:00", ["2026-03"]),
        ("week", "2026-03-02T02:00", ["2026-W09", "2026-W10"]),
        ("hour", "2026-03-02T12:59", ["2026-03-01T12", "2026-03-02T12"]),
    ],
)
def test_every_period_of_the_last_day_is_checked(count, tmp_path, period, newest, checked):
    times = ["2026-02-20", "2026-02-28T23:00", "2026-03-01T11:59", "2026-03-01T12:00", newest]
    path = write_jsonl(tmp_path / "a.jsonl", [{"text": "x", "at": time} for time in times])
    ran = count(path, f"--group-by=at:{period}", "--budget=tokens=0", "--budget-per=at")
    assert [over["key"][f"at:{period}"] for over in ran.summary["over_budget"]] == checked


def test_faulty_budgets(count, tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", USAGE)
    for budget in ("tokens", "tokens=1,000", "tokens=nan", "tokens=1e-999999"):
        count(path, "--budget", budget).refused(2, "METRIC=NUMBER")
    count(path, "--budget", "cost=1").refused(2, "the totals are tokens, bytes")
    count(path, "--budget", "rows=1", "--budget-per", "team").refused(2, "--group-by")
    count(path, *GROUPS, "--budget-per", "team").refused(2, "needs a --budget")


@pytest.fixture
def run(tokmill_cli, tmp_path):
    """Return a function that runs a job file, from a folder whose name looks like a glob."""
    write_jsonl(tmp_path / "[site]/logs/a.jsonl", USAGE)

    def run_file(text, *options):
        (tmp_path / "[site]/jobs.toml").write_bytes(text.encode())
        return tokmill_cli("run", tmp_path / "[site]/jobs.toml", *options)

    return run_file


FIRST = '[[job]]\ncommand = "count"\ninputs = "logs/*.jsonl"\nout = "first"\n'


def test_jobs_run_in_order_with_paths_from_the_file(run, tmp_path):
    text = f"""\ufeff
        tokenizer = "gpt2"
        {FIRST}
        Group_By = ["team"]
        keep = "text"
        budget = {{ tokens = 5 }}

        [[job]]
        name = "again"
        command = "Tokenize"
        input = ["first/rows"]
        out = "second"
        eos = true
        overwrite = false
    """
    ran = run(text.replace("\n", "\r\n"), "--json")
    first, second = ran.summary
    assert ran.status == 3
    assert first["tokenizer"]["name"] == "gpt2"
    assert len(first["groups"]) == 2
    assert first.pop("name") is None
    assert second.pop("name") == "again"
    assert second == json.loads((tmp_path / "[site]/second/summary.json").read_text())
    assert second["totals"] == {"tokens": 16}


def test_a_failed_job_does_not_stop_the_next(run, tmp_path):
    write_jsonl(tmp_path / "[site]/bad.jsonl", [5])
    ran = run(f'[[job]]\ncommand = "count"\ninputs = "bad.jsonl"\n{FIRST}budget = "rows=1"')
    ran.refused(1, "job 1:", "bad.jsonl: row 0")
    assert "12 tokens in 4 rows" in ran.stdout


def test_one_job_needs_no_table(run):
    assert run('job = "count"\ninputs = ["logs"]\njson = true').summary["rows"] == 4


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ('command = "cuont"\ninputs = "logs"', "must be one of"),
        ('command = "cuont"\ninputs = "logs"', "Did you mean count?"),
        ('name = ""\ncommand = "count"', "job 2: inputs"),
        ('command = "count"', "inputs is missing"),
        ('command = "count"\ninputs = "lgos"', "lgos"),
        ('command = "count"\ninputs = "logs"\ngroupby = "team"', "Did you mean group-by"),
        ('command = "count"\ninputs = "logs"\ncolumn = "txet"', "no column txet"),
        ('command = "count"\ninputs = "logs"\nworkers = 0', "--workers"),
        ('command = "count"\ninputs = "logs"\noverwrite = "no"', "true or false"),
        ('command = "count"\ninputs = "logs"\nhead = [1, 2]', "one value"),
        ('command = "count"\ninputs = "logs"\ntokenizer = "gtp-4"', "Did you mean gpt-4"),
        ('command = "count"\ninputs = "logs"\nout = "./first"', "an earlier job writes"),
        ('command = "count"\ninputs = "a\\u0000"', "NUL"),
        ("command = count", "line 6"),
    ],
)
def test_the_whole_file_is_checked_first(run, tmp_path, second, cause):
    run(f"{FIRST}[[job]]\n{second}").refused(2, "jobs.toml", cause)
    assert not (tmp_path / "[site]/first").exists()


def test_a_check_runs_nothing(run, tmp_path):
    assert run(FIRST, "--check").status == 0
    assert not (tmp_path / "[site]/first").exists()
    run("").refused(2, "has no jobs")


@pytest.mark.parametrize("redirection", [">&- 2>&-", "2>&1 | true"])
def test_closed_streams_change_neither_the_jobs_nor_the_status(run, tmp_path, redirection):
    second = FIRST.replace("first", "second") + 'budget = "rows=1"'
    run(FIRST + second, "--check")  # this only writes the file
    script = f'set -o pipefail; "$0" -m tokmill_jobs run jobs.toml {redirection}'
    ran = subprocess.run(["bash", "-c", script, sys.executable], cwd=tmp_path / "[site]")
    assert ran.returncode == 3
    assert (tmp_path / "[site]/second/summary.json").exists()


def test_odd_paths_end_in_a_message_or_a_result(tokmill_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.jsonl").write_text('{"text": "one"}\n')
    (tmp_path / "nested.toml").write_text('command = "count"\ninputs = [[1]]\n')
    for *arguments, cause in (
        ("run", "nested.toml", "job 1: inputs"),
        ("report", "x" * 5000, "name too long"),
        ("count", "a.jsonl", "--csv", "x" * 5000, "name too long"),
    ):
        assert cause in tokmill_cli(*arguments).stderr
    assert tokmill_cli("count", "a.jsonl", "--json", "-o", "caf\udce9").summary["rows"] == 1
