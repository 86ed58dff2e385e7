import json
from decimal import Decimal
from pathlib import Path

import pytest

from tests import files
from tests.runner.reducing.plain_calls import PlainCalls
from tokmill.calls import reader

SUMMED = ("calls", "logged_prompt_tokens", "cached_tokens", "cost_usd")


@pytest.fixture
def chat(tokmill_cli, tmp_path, monkeypatch):
    """Give a function that bills `in`, and checks that the summary agrees with itself and rows/."""
    shapes = (PlainCalls(), *reader.all_shapes())
    monkeypatch.setattr(reader, "all_shapes", lambda: shapes)
    monkeypatch.chdir(tmp_path)

    def run(*options, out="out"):
        ran = tokmill_cli("chat", "in", "-o", out, "--json", *options)
        assert ran.status == 0, ran.stderr
        summary = json.loads(ran.stdout, parse_float=Decimal)
        totals = summary["totals"]
        rows = files.stored_rows(Path(out)).to_pydict()
        for name in SUMMED:
            assert sum(filter(None, rows[name])) == totals[name], name
        assert rows["_status"].count("duplicate") == summary["duplicate_rows"]
        assert sum(summary["cost_by_kind"].values()) == totals["cost_usd"]
        assert sum(model["totals"]["cost_usd"] for model in summary["models"]) == totals["cost_usd"]
        return summary

    return run
