"""These tests read what `--prometheus` writes, as the textfile collector would."""

import datetime as dt
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests import files
from tests.oracles import ROOT

NOW = dt.datetime(2026, 3, 10, 2, tzinfo=dt.UTC)
JOB_FILES = [path for path in sorted(ROOT.glob("configs/*.toml")) if "[[job]]" in path.read_text()]
ODD_COLUMNS = [
    "job",
    "le",
    "__x",
    "x",
    "X",
    "userId",
    "user_id",
    "équipe",
    "团队",
    "1st",
    "run",
    "-",
]
ODD_VALUES = [
    None,
    "",
    "(null)",
    "((null))",
    "(others)",
    "null",
    'a"b',
    "a\\nb",
    "a\nb",
    "a\rb",
    "é",
]


def samples_in(path):
    families = text_string_to_metric_families(Path(path).read_bytes().decode())
    return [sample for family in families for sample in family.samples]


def values(name, *labels, path="a.prom"):
    """Return a metric's values by these labels, which must tell its series apart."""
    found = [sample for sample in samples_in(path) if sample.name == f"tokmill_{name}"]
    by_labels = {tuple(map(sample.labels.get, labels)): sample.value for sample in found}
    assert len(by_labels) == len(found)
    return by_labels


def write_odd_log():
    rows = [{"text": "a"} | dict.fromkeys(ODD_COLUMNS, value) for value in ODD_VALUES]
    files.write_jsonl(Path("odd.jsonl"), rows)
    return ["odd.jsonl", *(f"--group-by={column}" for column in ODD_COLUMNS)]


@pytest.fixture
def promtool():
    program = shutil.which("promtool")
    if not program:
        pytest.skip("promtool is not installed")

    def check(*arguments, text=b""):
        ran = subprocess.run([program, "check", *arguments], input=text, capture_output=True)
        assert ran.returncode == 0, ran.stdout + ran.stderr

    return check


def test_totals_groups_and_kept_budgets(count):
    rows = [{"text": "one two", "team": "red"}, {"text": "one", "team": "blue"}]
    files.write_jsonl(Path("log.jsonl"), rows)
    budgets = ["--budget=tokens=1", "--budget=tokens=9", "--budget=rows>=1", "--budget-per=team"]
    ran = count("log.jsonl", "--group-by", "team", *budgets, "--prometheus", "a.prom")
    assert ran.status == 3
    assert values("tokens", "run", "command") == {("a", "count"): 3}
    assert values("group_tokens", "team") == {("red",): 2, ("blue",): 1}
    by_budget = ("metric", "bound", "team")
    assert values("budget_failed", *by_budget) == {
        ("tokens", "most", "red"): 1,
        ("tokens", "most", "blue"): 0,
        ("rows", "least", "red"): 0,
        ("rows", "least", "blue"): 0,
    }
    assert values("budget_limit", *by_budget)["tokens", "most", "blue"] == 1
    assert values("budget_value", *by_budget)["tokens", "most", "red"] == 2
    assert values("budgets_failed") == {(): 1}
    started = dt.datetime.fromisoformat(ran.summary["started"])
    assert values("last_run_timestamp_seconds") == {(): started.timestamp()}


def test_chat_has_its_trend(tokmill_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tokmill.runner.present.now", lambda: int(NOW.timestamp()) * 10**6)
    usage = {"prompt_tokens": 10**6, "completion_tokens": 0}
    times = [f"2026-03-{day:02}T01:00:00Z" for day in [*range(1, 11), 9, 9]]
    rows = [{"timestamp": time, "model": "gpt-4o", "usage": usage} for time in times]
    files.write_jsonl(Path("log.jsonl"), rows)
    trend = tokmill_cli("chat", "log.jsonl", "--prometheus", "a.prom", "--json").summary["trend"]
    assert values("trend_cost_usd") == {(): 7.5}
    assert values("trend_usual_usd") == {(): 2.5}
    assert values("trend_forecast_usd") == {(): trend["forecast_usd"]}
    assert values("trend_cause_usd", "cause") == {("calls",): 5}
    assert values("trend_day_timestamp_seconds") == {(): NOW.timestamp() - 26 * 3600}
    assert values("newest_row_timestamp_seconds") == {(): NOW.timestamp() - 3600}


def test_odd_names_and_values_stay_apart(count):
    count(*write_odd_log(), "--prometheus", "a.prom")
    groups = [sample for sample in samples_in("a.prom") if sample.name == "tokmill_group_rows"]
    names = set(groups[0].labels) - {"run", "command"}
    assert len(names) == len(ODD_COLUMNS)
    assert {"column_job", "x", "x_2", "user_id", "user_id_2", "equipe", "column_1st"} <= names
    for name in names:
        assert re.fullmatch("[a-z][a-z0-9_]*", name)
        assert len({sample.labels[name] for sample in groups} - {""}) == len(ODD_VALUES)


def test_groups_beyond_the_bound_are_merged_and_still_add_up(count, monkeypatch):
    monkeypatch.setattr("tokmill.runner.totals.prometheus.MOST_GROUPS", 4)
    monkeypatch.setattr("tokmill.runner.totals.prometheus.MOST_GROUPS_IN_FULL", 1)
    rows = [
        {"text": " a" * user, "user": user, "at": f"2026-03-0{day}"}
        for day in (1, 2, 3)
        for user in (1, 2, 3)
    ]
    files.write_jsonl(Path("log.jsonl"), rows)
    count("log.jsonl", "--group-by", "at:day", "--group-by", "user", "--prometheus", "a.prom")
    assert values("group_tokens", "at_day", "user") == {
        ("2026-03-03", "3"): 3,
        ("2026-03-03", "2"): 2,
        ("2026-03-03", "1"): 1,
        ("2026-03-02", "3"): 3,
        ("(others)", "(others)"): 9,
    }
    assert values("group_bytes", "user") == {("3",): 6, ("(others)",): 30}
    merged = values("groups_merged", "metric")
    assert (merged["tokens",], merged["bytes",]) == (5, 8)


def test_the_file_is_readable_by_all_and_is_no_input(count):
    files.write_bytes(Path("in/a.txt"), b"one\n")
    earlier_mask = os.umask(0o077)
    try:
        for _ in range(2):
            ran = count("in", "--input-format", "lines", "--prometheus", "in/a.prom")
            assert ran.summary["rows"] == 1
    finally:
        os.umask(earlier_mask)
    assert Path("in/a.prom").stat().st_mode & 0o777 == 0o644
    assert sorted(path.name for path in Path("in").iterdir()) == ["a.prom", "a.txt"]


def test_a_slip_replaces_nothing(count, tokmill_cli):
    files.write_jsonl(Path("in/log.jsonl"), ["one"])
    count("in", "--prometheus", "in/log.jsonl").refused(2, "would replace")
    count("in", "--prometheus", "in").refused(2, "name a file in a folder that exists")
    count("in", "--prometheus", "a.prom", "--csv", "a.prom").refused(2, "both name")
    shared = 'inputs = "in"\nprometheus = "a.prom"\n'
    Path("jobs.toml").write_text(shared + '[[job]]\ncommand = "count"\n' * 2)
    tokmill_cli("run", "jobs.toml").refused(2, "an earlier job writes to")


def test_promtool_takes_odd_names_and_values(count, promtool):
    count(*write_odd_log(), "--budget=tokens=1", "--budget-per=job", "--prometheus", "a.prom")
    promtool("metrics", text=Path("a.prom").read_bytes())


@pytest.mark.parametrize("config", JOB_FILES, ids=lambda path: path.stem)
def test_promtool_takes_every_example_job(promtool, tokmill_cli, demo_data, tmp_path, config):
    head, *jobs = re.sub(r"(?m)^prometheus.*", "", config.read_text()).split("[[job]]")
    with_files = [f'[[job]]\nprometheus = "{number}.prom"{job}' for number, job in enumerate(jobs)]
    (tmp_path / "jobs.toml").write_text(head + "".join(with_files))
    shutil.copy(ROOT / "configs/models.toml", tmp_path)
    (tmp_path / "data").symlink_to(demo_data)
    assert tokmill_cli("run", tmp_path / "jobs.toml").status in (0, 3)
    for number in range(len(jobs)):
        promtool("metrics", text=(tmp_path / f"{number}.prom").read_bytes())


def test_promtool_takes_the_rules_of_the_manual(promtool, tmp_path):
    page = (ROOT / "docs/scheduling.md").read_text("utf-8")
    (rules,) = re.findall(r"^```yaml\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    (tmp_path / "rules.yml").write_text(rules)
    promtool("rules", tmp_path / "rules.yml")
