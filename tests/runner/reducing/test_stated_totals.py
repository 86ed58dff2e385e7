"""A total counts for what its parts lack, wherever they are. Sonnet's input is $3 a million."""

import json
import random
import shutil
from decimal import Decimal
from pathlib import Path

import pytest

from tests import files
from tests.released.test_folders import COMMANDS, FOLDERS
from tests.runner.reducing.plain_calls import (
    HAIKU,
    SONNET,
    call,
    naive_cost,
    part,
    random_row,
    total,
)


def write(**rows_by_name):
    for name, rows in rows_by_name.items():
        files.write_jsonl(Path(f"in/{name}.jsonl"), rows)


def micros(summary):
    """Return the cost in millionths of a dollar."""
    return summary["totals"]["cost_usd"] * 10**6


def stored(*names):
    return [tuple(row.values()) for row in files.stored_rows(Path("out")).select(names).to_pylist()]


def test_a_total_is_charged_for_the_rest_in_its_own_row(chat):
    write(a=[part("k", 100, 0, 0, 10)], b=[total("k", 400, 0, 0, 30)], c=[part("k", 200)])
    assert micros(chat("--keep", "_dir")) == 400 * 3 + 30 * 15
    assert stored("_dir", "logged_prompt_tokens", "logged_completion_tokens", "cost_usd") == [
        (".", 100, 10, Decimal("0.00045")),
        (".", 100, 20, Decimal("0.0006")),
        (".", 200, 0, Decimal("0.0006")),
    ]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        pytest.param([total("k", 100), part("k", 150)], 450, id="parts above their total"),
        pytest.param([total("k", 100), part("other", 50)], 450, id="another key"),
        pytest.param(
            [total("k", 100), part("k", 60, identity="x"), call(70, identity="x", rank=1)],
            300,
            id="a part that loses to a copy with no key",
        ),
        pytest.param(
            [total("k", 100), part("k", 60, identity="x"), part("k", 60, identity="x")],
            300,
            id="a part that is logged twice",
        ),
        pytest.param(
            [part("k", 60, identity="x"), total("k", 100, identity="x")],
            300,
            id="a part that loses to its total",
        ),
        pytest.param(
            [
                *(total("parent", 100, identity="x", rank=1), part("parent", 60)),
                *(total("fork", 150, identity="x", rank=2), part("fork", 30)),
            ],
            450,
            id="a total that loses hands over its parts",
        ),
        pytest.param(
            [
                call(50, covered_by=["c"]),
                total("k", 80, identity="x", covers=["c"]),
                total("k", 100, identity="x"),
            ],
            300,
            id="a total that loses still covers",
        ),
        pytest.param(
            [
                total("k", 80, identity="x", covers=["c"]),
                total("k", 100, identity="x", covered_by=["c"]),
            ],
            300,
            id="but not the copy that it loses to",
        ),
        pytest.param(
            [total("k", 100), total("k", 0, 0, 100), part("k", 0, 0, 100)],
            330,
            id="parts of the second total",
        ),
        pytest.param(
            [total("k", 1000), part("k", 100, 0, 500)],
            500 * 3 + 150,
            id="a total that does not tell of its cache",
        ),
        pytest.param(
            [total("k", 100), total("k", 100, model=HAIKU), part("k", 100, model=HAIKU)],
            400,
            id="two models",
        ),
        pytest.param(
            [total("k", 80, may_nest=True), total("k", 100, may_nest=True), part("k", 10)],
            300,
            id="nested totals with parts",
        ),
        pytest.param(
            [total("k", 80, may_nest=True), total("k", 100, may_nest=True)],
            540,
            id="nested totals without parts",
        ),
        pytest.param(
            [total("k", 10**5, tool_cost=0.302), part("k", 10**5)],
            302_000,
            id="a higher cost of the tool's",
        ),
    ],
)
def test_the_rules(chat, rows, expected):
    write(**{f"{number}": [row] for number, row in enumerate(rows)})
    assert micros(chat()) == expected


def test_tokens_that_we_counted_for_a_part_are_not_charged_again(chat):
    request = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello"}]}
    unlogged = {
        "plain": {"model": "gpt-4o", "covers": ["k"], "body": request, "api": "openai-chat"}
    }
    write(a=[unlogged, total("k", 100, model="gpt-4o")])
    summary = chat()
    assert stored("prompt_tokens", "cost_usd") == [
        (8, Decimal("0.00002")),
        (None, Decimal("0.00023")),
    ]
    assert summary["totals"]["logged_prompt_tokens"] == 100


def test_a_total_that_the_log_finds_cheaper_keeps_its_mark(chat):
    write(a=[part("k", 10**5), total("k", 10**5, tool_cost=0.25)])
    summary = chat()
    assert (micros(summary), summary["totals"]["at_most_rows"]) == (300_000, 1)
    assert stored("logged_prompt_tokens", "estimated") == [(10**5, False), (0, True)]


def test_a_stand_in_counts_unless_a_row_that_counts_covers_it(chat):
    stand_in = {
        "plain": {"model": None, "is_stand_in": True, "is_exported": True, "covered_by": ["s"]}
    }
    write(a=[stand_in, total("k", 100, covers=["s"])])
    assert chat()["totals"]["unpriced_rows"] == 0
    write(b=[part("k", 100)])  # The total is now a duplicate.
    assert chat()["totals"]["unpriced_rows"] == 1


def test_another_model_is_compared_on_the_same_tokens(chat):
    write(a=[total("k", 400, 0, 0, 30), part("k", 100, 0, 0, 10)])
    compared = chat("--compare", HAIKU)["compared"][0]["totals"]
    assert (compared["prompt_tokens"], compared["cost_usd"]) == (400, Decimal("0.00055"))


def test_files_that_come_go_and_expire(chat):
    write(sum=[total("k", 100)])
    assert micros(chat()) == 300
    write(half=[part("k", 40)], rest=[part("k", 60)])
    assert (micros(chat()), stored("_status")[-1]) == (300, ("duplicate",))
    Path("in/sum.jsonl").unlink()
    assert micros(chat("--missing", "keep")) == 300
    write(sum=[total("k", 100)])
    Path("in/rest.jsonl").unlink()
    assert micros(chat("--missing", "drop")) == 300
    assert stored("_status", "logged_prompt_tokens", "model") == [
        ("ok", 40, SONNET),
        ("ok", 60, SONNET),
    ]
    Path("in/half.jsonl").unlink()
    assert micros(chat("--missing", "drop")) == 300
    assert stored("logged_prompt_tokens") == [(100,)]


def test_a_part_that_format_2_stored_is_taken_from_a_new_total(tokmill_cli, tmp_path, monkeypatch):
    shutil.copytree(FOLDERS / "format-2/chat", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    live = Path("in/live.jsonl")
    (line,) = [json.loads(line) for line in live.read_text().splitlines() if "msg_1" in line]
    live.unlink()
    usage = line["message"]["usage"]
    sums = {
        "inputTokens": usage["input_tokens"] + 1000,
        "cacheReadInputTokens": usage["cache_read_input_tokens"],
        "cacheCreationInputTokens": usage["cache_creation_input_tokens"],
        "outputTokens": usage["output_tokens"],
    }
    by_model = {line["message"]["model"]: sums}
    write(new=[{"type": "result", "session_id": line["sessionId"], "modelUsage": by_model}])
    then = json.loads(Path("out/summary.json").read_text())["totals"]
    now = tokmill_cli(*COMMANDS["format-2/chat"].split(), "in", "-o", "out", "--json").summary
    assert now["totals"]["logged_prompt_tokens"] == then["logged_prompt_tokens"] + 1000
    assert now["totals"]["cost_usd"] == pytest.approx(then["cost_usd"] + 0.003, abs=1e-12)


@pytest.mark.parametrize("seed", range(12))
def test_seeded_logs_cost_what_a_naive_twin_says(chat, monkeypatch, seed):
    if seed % 2:
        monkeypatch.setattr("tokmill.runner.reducing.shared_keys.BYTES_IN_MEMORY", 300)
        monkeypatch.setattr("tokmill.runner.bound_job.BATCH_ROWS", 7)
        monkeypatch.setattr("tokmill.runner.store.bundles._ENTRIES_IN_A_CELL", 1)
        monkeypatch.setattr("tokmill.runner.store.parts._GROUP_ROWS", 3)
    rng = random.Random(seed)
    logs = {name: [random_row(rng) for _ in range(rng.randint(1, 20))] for name in "abc"}
    write(**logs)
    assert chat()["totals"]["cost_usd"] == naive_cost(logs["a"] + logs["b"] + logs["c"])
    Path("in/b.jsonl").unlink()
    assert chat("--missing", "drop")["totals"]["cost_usd"] == naive_cost(logs["a"] + logs["c"])


def test_a_total_is_not_charged_for_parts_that_a_condition_leaves_out(chat):
    write(a=[part("k", 60, time="2026-03-01"), part("k", 30, time="2026-03-02")])
    write(b=[total("k", 100, time="2026-03-02")])
    summary = chat("--since", "2026-03-02", "--group-by", "_time:day")
    assert (micros(summary), summary["rows"], summary["filtered_rows"]) == (120, 2, 1)
    assert files.by_key(summary, "calls") == {("2026-03-02",): 2}
    assert stored("_row", "logged_prompt_tokens") == [(1, 30), (0, 10)]


@pytest.mark.parametrize("seed", range(6))
def test_a_day_costs_the_same_whether_it_is_chosen_or_grouped(chat, seed):
    rng = random.Random(seed)
    logs = {name: [random_row(rng) for _ in range(20)] for name in "ab"}
    for fields in (row["plain"] for row in logs["a"] + logs["b"]):
        if "identity" in fields and "total_of" not in fields:
            fields["identity"] += fields["time"]  # The copies of a call have its time.
    write(**logs)
    by_day = files.by_key(chat("--group-by", "_time:day"), "cost_usd")
    chosen = chat("--since", "2026-03-02", "--until", "2026-03-03", out="chosen")
    assert chosen["totals"]["cost_usd"] == by_day["2026-03-02",]


def test_a_day_has_only_the_tokens_that_a_total_adds(chat):
    dated = {"time": "2026-03-02"}
    write(a=[part("k", 100, 0, 50, 10) | dated], b=[total("k", 400, 0, 200, 30) | dated])
    (day,) = chat("--time-column", "time")["days"]
    assert (day["paid_prompt_tokens"], day["cached_tokens"]) == (600, 200)
