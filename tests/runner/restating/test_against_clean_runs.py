"""A ledger whose input is gone answers as a clean run over that input would.

The samples have every shape of log, with repeats, stated totals and further blocks of usage.
"""

import random
import shutil
from pathlib import Path

import pytest

from tests import files
from tests.runner.restating.conftest import answer, expire_all

TESTS = Path(__file__).parents[2]
GROUPS = ("model", "_user", "_project", "_shape", "_provider", "_file", "_time:hour", "_time:month")
MODELS = """
[providers.anthropic]
discount = "10%"
[models.gpt-4o]
input-price = 7
output-price = 9
[[models.gpt-5.prices]]
from = 2026-01-01
input-price = 3
output-price = 4
"""


@pytest.fixture
def logs(ledger, monkeypatch):
    """Gather the samples and the hard cases, in small batches and row groups."""
    monkeypatch.setattr("tokmill.runner.store.parts._GROUP_ROWS", 100)
    monkeypatch.setattr("tokmill.runner.store.bundles._ENTRIES_IN_A_CELL", 500)
    shutil.copytree(TESTS / "samples", "logs/samples")
    shutil.copytree(TESTS / "cases/bill", "logs/cases", ignore=shutil.ignore_patterns("case.json"))
    Path("models.toml").write_text(MODELS.replace("[[models.gpt-5.", '[[models."gpt-5".'))
    return (
        "--on-bad-row",
        "skip",
        "--breakdown",
        "--compare",
        "gpt-5",
        "--price-date",
        "2026-03-01",
    )


def random_groups(rng):
    labels = rng.sample(GROUPS, rng.randint(0, 3))
    return [word for label in labels for word in ("--group-by", label)]


def test_other_groups_and_prices(logs, ledger, chat):
    rng = random.Random(1)
    ledger(*logs, "--group-by", "_time:day")
    expire_all()
    own_prices = ("--models", "models.toml")
    for prices in [(), own_prices, own_prices, ()]:
        question = [*logs, *random_groups(rng), *prices]
        shutil.rmtree("clean", ignore_errors=True)
        clean = chat("expired", "--out", "clean", *question)
        assert answer(ledger(*question, "--reprice")) == answer(clean)
        assert files.stored_rows(Path("ledger")) == files.stored_rows(Path("clean"))
    assert clean.summary["duplicate_rows"] > 20
    assert len(clean.summary["cost_estimates"]) > 5


def test_other_groups_change_no_cost(logs, ledger, chat):
    question = [*logs, "--group-by", "_project", "--group-by", "_time:week"]
    ledger(*logs, "--models", "models.toml")
    expire_all()
    assert answer(ledger(*question)) == answer(
        chat("expired", *question, "--models", "models.toml")
    )


@pytest.mark.parametrize(
    "conditions",
    [
        (),
        ("--since", "2026-03-02"),
        ("--where", "_shape = claude-code", "--group-by", "model"),
        ("--where", "model != claude-sonnet-4-5", "--until", "2026-06-01"),
    ],
)
def test_the_folder_as_an_input(logs, ledger, chat, conditions):
    ledger(*logs, "--group-by", "_time:day")
    before = files.snapshot(Path("ledger"))
    from_logs = chat("logs", *logs, *conditions)
    assert answer(chat("ledger", *logs, *conditions)) == answer(from_logs)
    assert from_logs.summary["totals"]["calls"]
    assert files.snapshot(Path("ledger")) == before


def test_a_ledger_that_omits_rows_keeps_them_for_its_totals(logs, ledger, chat):
    chosen = [*logs, "--where", "model != claude-haiku-4-5-20251001"]
    ledger(*chosen)
    expire_all()
    question = [*chosen, "--group-by", "_session"]
    assert answer(ledger(*question)) == answer(chat("expired", *question))
