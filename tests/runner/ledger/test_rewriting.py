"""A file that is written anew never doubles its rows, and a correction replaces them."""

import json
import shutil
from pathlib import Path

import pytest

from tests import files
from tests.runner.ledger.logs import lines, numbers, write

LOG = "in/app.jsonl"
LIST = "in/app.json"
RUN = ("in", "-o", "out", "--keep", "n")


def write_list(start, end, indent=None, ending=""):
    rows = list(map(json.loads, lines(start, end).splitlines()))
    write(LIST, (json.dumps(rows, indent=indent) + ending).encode())


@pytest.mark.parametrize(("indent", "ending"), [(None, ""), (2, ""), (2, "\n"), (None, "\r\n")])
@pytest.mark.parametrize("has_backup", [False, True])
def test_a_list_that_grows(counted, indent, ending, has_backup):
    for end in (1, 2, 2, 300, 301, 301):
        write_list(0, end, indent, ending)
        assert counted() == numbers(end)
        if has_backup:
            shutil.copy(LIST, "in/backup.json")


def test_a_list_that_has_changed_is_refused(counted, count):
    write_list(0, 3)
    counted()
    write_list(1, 4)
    count(*RUN).refused(1, "--corrected")
    assert counted("--corrected", LIST) == [1, 2, 3]


def test_a_correction_need_leave_no_line(counted):
    write(LOG, lines(0, 2))
    counted()
    write(LOG, lines(5, 7))
    assert counted("--corrected", LOG) == [5, 6]


def test_a_flag_that_is_left_in_loses_nothing(counted):
    write(LOG, lines(0, 2))
    counted("--corrected", LOG)
    write(LOG, lines(2, 5))
    assert counted("--corrected", LOG) == numbers(5)
    write(LOG, lines(7, 10))
    assert counted("--corrected", LOG) == [0, 1, 7, 8, 9]


def call(millions):
    return {"model": "house", "usage": {"prompt_tokens": millions * 10**6, "completion_tokens": 0}}


@pytest.fixture
def cost_at(tokmill_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(price, *more):
        Path("m.toml").write_text(f"[models.house]\ninput-price={price}\noutput-price=1\n")
        flags = ("--missing=keep", "--models=m.toml", "--json", *more)
        return tokmill_cli("chat", "in", "-o", "out", *flags).summary["totals"]["cost_usd"]

    return run


def test_the_rows_that_a_correction_leaves_keep_their_prices(cost_at):
    files.write_jsonl(Path(LOG), map(call, [1, 2]))
    cost_at(1)
    files.write_jsonl(Path(LOG), map(call, [1, 2, 3, 4]))
    assert cost_at(10) == 73
    files.write_jsonl(Path(LOG), map(call, [1, 3, 4, 5]))
    assert cost_at(100, "--corrected", LOG) == 571


def test_the_calls_of_a_list_keep_their_prices(cost_at):
    write(LIST, json.dumps([call(1)]).encode())
    cost_at(1)
    write(LIST, json.dumps([call(1), call(2)]).encode())
    assert cost_at(10) == 21


def test_calls_with_ids_may_be_rewritten_in_any_way(cost_at):
    for kept, cost in [((1, 2), 3), ((4, 2), 7)]:
        calls = [call(n) | {"key": n} for n in kept]
        write(LIST, json.dumps(calls).encode())
        assert cost_at(1, "--map=id=key") == cost
