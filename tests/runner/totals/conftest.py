import datetime as dt
import json

import pytest

from tests.calls.logs import openai_usage
from tokmill.runner import present


@pytest.fixture
def set_time(monkeypatch):
    """Return a function that sets the present time, which it is given in UTC."""

    def set_to(text):
        time = dt.datetime.fromisoformat(text).replace(tzinfo=dt.UTC)
        monkeypatch.setattr(present, "now", lambda: int(time.timestamp()) * 10**6)

    return set_to


class Site:
    """A site has a folder of logged calls, and runs `chat` on it. Times are in March 2026."""

    def __init__(self, folder, tokmill_cli):
        self.logs = folder / "logs"
        self.out = folder / "ledger"
        self._tokmill_cli = tokmill_cli
        self._calls = 0
        self.logs.mkdir()

    def log(self, time, dollars, team="red", *, file="a.jsonl", **fields):
        self._calls += 1
        row = {
            "timestamp": time and f"2026-03-{time}",
            "team": team,
            "model": "gpt-4o",
            "usage": openai_usage(0, round(dollars * 100_000)),
            "number": self._calls,
        }
        self.write(json.dumps(row | fields), file=file)

    def write(self, line, *, file="a.jsonl"):
        with (self.logs / file).open("a") as log:
            log.write(line + "\n")

    def run(self, flags):
        groups = "--group-by _time:day --group-by team --on-bad-row skip"
        return self._tokmill_cli("chat", self.logs, *groups.split(), *flags.split())

    def night(self, flags=""):
        return self.run(f"--missing keep --out {self.out} {flags}")

    def failed(self, flags, *, is_ledger=True):
        """Run, and return each overrun's key without the year and the month, and its value."""
        ran = self.night(f"{flags} --json") if is_ledger else self.run(f"{flags} --json")
        overruns = ran.summary["over_budget"]
        assert ran.status == (3 if overruns else 0)
        return {
            " ".join(map(str, over["key"].values())).replace("2026-03-", ""): over["value"]
            for over in overruns
        }


@pytest.fixture
def site(tmp_path, tokmill_cli, set_time):
    set_time("2026-03-11T02:00")
    return Site(tmp_path, tokmill_cli)
