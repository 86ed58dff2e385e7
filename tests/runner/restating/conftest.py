import shutil
from pathlib import Path

import pytest

from tests import files

# These say how a run went, or where its rows came from.
_OF_THE_RUN = ("options", "prices", "unfinished_lines")


@pytest.fixture
def chat(tokmill_cli, tmp_path, monkeypatch):
    """`tokmill chat --json`, run from the test's own folder."""
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: tokmill_cli("chat", *arguments, "--json")


@pytest.fixture
def ledger(chat):
    """A run over the folder `logs` into the ledger `ledger`."""
    Path("logs").mkdir()
    return lambda *arguments: chat("logs", "--out", "ledger", "--missing", "keep", *arguments)


def expire_all():
    """Move the logs to `expired`, where a clean run can still read them."""
    shutil.copytree("logs", "expired", dirs_exist_ok=True)
    shutil.rmtree("logs")
    Path("logs").mkdir()


def answer(ran):
    """Return all the figures of a summary that its rows decide."""
    figures = files.figures(ran.summary)
    return {key: value for key, value in figures.items() if key not in _OF_THE_RUN}


def call(time, tokens=1_000_000, model="gpt-4o", **columns):
    """A million tokens cost $2.50."""
    usage = {"prompt_tokens": tokens, "completion_tokens": 0, "requests": 1000}
    return {"model": model, "time": time, "usage": usage, **columns}


def own_price(dollars, model="gpt-4o", since=None):
    """Write a models file, and return the flag that names it."""
    table = f'[[models."{model}".prices]]\nfrom = {since}' if since else f'[models."{model}"]'
    Path("models.toml").write_text(f"{table}\ninput-price = {dollars}\noutput-price = 0\n")
    return "--models", "models.toml"


def cost(ran):
    return ran.summary["totals"]["cost_usd"]


def costs(ran):
    return files.by_key(ran.summary, "cost_usd")
