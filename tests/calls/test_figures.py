"""Every figure in a log is charged, repeats one that is, is harmless, or is marked."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokmill
from tests.calls.logs import (
    ASKED,
    WHEN,
    chat_response,
    claude_response,
    claude_usage,
    openai_usage,
    write,
)
from tests.calls.records import COST, SONNET, claude_line
from tokmill.calls.figures.looks import Unit, unit_of

CALL = {"timestamp": WHEN, "model": "gpt-4o", "usage": openai_usage()}
CALL_COST = 0.0035


@pytest.mark.parametrize(
    "path",
    [
        *(".tokens", ".tokens_in", ".inputtokens", ".Input Tokens", ".n_tok", ".input_token"),
        *(".usage.in", ".tokens.cache.read", ".counts.output", ".stats.cacheRead", ".eval_count"),
        *(".modelUsage.qwen3-max.inputTokens", ".messages[].usage.total", ".content.usage.input"),
        *(".spans[].attributes[].llm.tokens.intValue", ".usage.tools.count", ".spent.tokens_out"),
    ],
)
def test_these_look_like_tokens(path):
    assert unit_of(path) is Unit.TOKENS


@pytest.mark.parametrize(
    "path", [".cost", ".totalCostUSD", ".usage.cost.total", ".spend", ".token_cost", ".costs[]"]
)
def test_these_look_like_money(path):
    assert unit_of(path) is Unit.DOLLARS


@pytest.mark.parametrize(
    "path",
    [
        *(".max_tokens", ".thinking.budget_tokens", ".tokens_per_second", ".cost_center", ".id"),
        *(".time_to_first_token", ".access_token", ".token_ids[]", ".tokens[]", ".memory_usage"),
        *(".usage.duration_ms", ".usage.created", ".rate_limits.tokens", ".input_cost_per_token"),
        *(".headers.x-ratelimit-remaining-tokens", ".input", ".tokenizer.size", ".latency"),
        *(".message.content[].input.cost", ".tools[].function.parameters.price.default"),
        *(".files.55700f0db9d3398bc14a4919b9fee9bc.size", ".model.vocab.cost"),
        *(".toolUseResult.usage.input_tokens", ".tool_calls[].function.arguments.price"),
    ],
)
def test_these_are_no_figures(path):
    assert unit_of(path) is None


def test_a_figure_beside_a_call_makes_it_an_estimate_that_names_its_path(bill):
    billed = bill([CALL, CALL | {"retries": [{"tokens_used": 40}]}])
    assert (billed.costs, billed.rows["estimated"]) == ([CALL_COST] * 2, [False, True])
    assert billed.reasons == ["unread figure: retries.tokens_used"]
    assert (billed.totals["at_least_rows"], billed.totals["unread_cost_usd"]) == (1, 0.004)


def test_a_figure_in_a_row_with_no_call_is_an_unpriced_call_of_its_day_and_user(bill):
    row = {"ts": WHEN, "user": "ann", "step": json.dumps({"spent": {"tokens_in": "100"}})}
    billed = bill([CALL, row, {"heartbeat": 1}], group_by=["_time:day", "_user"])
    assert billed.rows["cost_basis"] == ["logged", "unpriced", None]
    assert billed.rows["_shape"] == ["usage-table", "unknown", None]
    assert billed.reasons == ["unread figure: step.spent.tokens_in"]
    (unpriced,) = [group for group in billed.summary["groups"] if group["totals"]["unpriced_rows"]]
    assert unpriced["key"] == {"_time:day": WHEN[:10], "_user": "ann"}


@pytest.mark.parametrize(
    ("figure", "may_reach"),
    [
        ({"side_tokens": 50}, None),
        ({"side_tokens": 900_000_000}, 90_000.0035),
        ({"side_cost": 7}, 7.0035),
        ({"cost": 7}, 7),
        ({"usage": openai_usage(cost_details={"side_cost": 7})}, 7.0035),
        ({"usage": openai_usage(side_tokens=900_000_000)}, 90_000.0035),
    ],
)
def test_a_budget_must_have_room_for_what_was_not_read(bill, figure, may_reach):
    over = bill([CALL | figure], budget={"cost_usd": 5}).summary["over_budget"]
    assert [(entry["value"], entry["may_reach"]) for entry in over] == (
        [(CALL_COST, may_reach)] if may_reach else []
    )


@pytest.mark.parametrize(
    "event",
    [
        {"usage": {"input_tokens": 5, "output_tokens": 5}},
        {"inputTokens": 5, "outputTokens": 5},
        {"model": "gpt-4o", "usage": {"in": 5, "out": 5}},
        {"model": "gpt-4o", "usage": {"inputOther": 5, "output": 5, "inputCacheRead": 9}},
    ],
)
def test_an_unknown_tools_event_is_unpriced_and_does_not_stop_the_run(bill, event):
    assert bill([CALL, {"type": "turn"} | event]).costs == [CALL_COST, None]


def test_unknown_spend_with_no_time_fails_a_days_budget(bill):
    options = {"group_by": "_time:day", "budget": {"cost_usd": 5}, "budget_per": "_time"}
    (over,) = bill([CALL, {"spent": 1}], **options).summary["over_budget"]
    assert (over["key"], over["unknown_rows"]) == ({"_time:day": None}, 1)


def test_a_repeat_that_is_larger_than_the_call_is_no_repeat(bill):
    billed = bill([CALL | {"total_tokens": 1100}, CALL | {"total_tokens": 5000}])
    assert billed.rows["estimated"] == [False, True]


def test_a_new_key_in_an_iteration_that_the_totals_include_is_marked(bill):
    step = {"type": "message", "input_tokens": 1000, "output_tokens": 100, "side_tokens": 5}
    usage = claude_usage(iterations=[step])
    assert bill([claude_response(usage)]).reasons == ["unread figure: usage.iterations.side_tokens"]


def test_usage_in_a_list_is_marked(bill):
    start = {"type": "message_start", "message": claude_response(claude_usage(written=1))}
    end = {"type": "message_delta", "delta": {}, "usage": [{"output_tokens": 70}]}
    billed = bill([{"response": [start, end]}])
    assert "unread figure: response.usage.output_tokens" in billed.reasons


def test_a_mark_outlasts_a_row_that_is_a_duplicate(bill):
    marked = claude_line(2, side_tokens=5)
    lost = bill([marked, claude_line()])
    assert (float(lost.cost), lost.totals["unpriced_rows"]) == (COST, 1)
    kept = bill([marked, claude_line(side_tokens=5)])
    assert [kept.totals[name] for name in ("calls", "unpriced_rows", "estimated")] == [1, 0, 1]


def test_a_total_is_an_estimate_if_its_parts_may_have_been_filtered_out(bill):
    sums = {"inputTokens": 200, "cacheReadInputTokens": 800, "outputTokens": 100}
    result = {"type": "result", "session_id": "s", "modelUsage": {SONNET: sums}}
    billed = bill([claude_line(), result], where="type=result")
    assert (float(billed.cost), billed.totals["at_most_rows"]) == (COST, 1)


def test_what_was_said_is_not_searched(bill):
    quoted = json.dumps(chat_response())
    tool_call = {"id": "1", "function": {"name": "buy", "arguments": '{"price": 5}'}}
    messages = [
        {"role": "user", "content": quoted},
        {"role": "assistant", "tool_calls": [tool_call]},
        {"role": "tool", "tool_call_id": "1", "content": [{"type": "text", "text": quoted}]},
    ]
    request = {"model": "gpt-4o", "messages": messages, "max_tokens": 50}
    pair = {"prompt": quoted, "completion": quoted, "model": "gpt-4o"}
    billed = bill([CALL | {"messages": messages}, CALL | {"request": request}, pair])
    assert billed.summary["cost_estimates"] == []


@pytest.mark.parametrize(
    "row",
    [
        {"say": "request started", "text": '{"tokensIn": 5}'},
        {"steps": [{"usage": {"inputTokens": 5}}]},
        {"input": {"tokens": 5}},
        {"completion": {"usage": {"total": 5}}},
        {"output": json.dumps({"spent": 5})},
        CALL | {"request": {"messages": ASKED, "earlier": {"usage": {"input": 5}}}},
        CALL | {"messages": [*ASKED, {"role": "assistant", "content": "Nile", "cost": 5}]},
    ],
)
def test_a_figure_is_found_under_a_name_that_also_holds_what_was_said(bill, row):
    (reason,) = [reason for reason in bill([CALL, row]).reasons if reason.startswith("unread")]
    assert reason.startswith("unread figure: ")


def test_harmless_names_a_figure_that_is_no_spend(bill):
    rows = [CALL | {"cart": {"price": 5}, "usage": openai_usage(hits=3)}, {"order": {"fee": 2}}]
    billed = bill(rows, harmless=["cart.*", "order.fee", "hits"])
    assert (billed.costs, billed.reasons) == ([CALL_COST, None], [])
    assert billed.summary["null_rows"] == 1


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_every_column_of_a_table_is_searched(tmp_path, suffix):
    path = tmp_path / f"log.{suffix}"
    columns = {"model": ["gpt-4o"] * 3, "prompt_tokens": [1000] * 3}
    columns["Side Cost"] = [None, 0.5, 0]
    columns["extra"] = ["{}", None, '{"judge": {"tokens": 7}}']
    if suffix == "csv":
        from pyarrow import csv

        csv.write_csv(pa.table(columns), path)
    else:
        pq.write_table(pa.table(columns), path)
    result = tokmill.chat(path)
    assert result.rows["estimated"].to_pylist() == [False, True, True]
    reasons = {estimate["reason"] for estimate in result.summary["estimates"]}
    assert reasons == {"unread figure: Side Cost", "unread figure: extra.judge.tokens"}


def test_a_plain_conversation_is_searched_too(tmp_path):
    pq.write_table(pa.table({"messages": [ASKED] * 2, "spend": [0, 2]}), tmp_path / "a.parquet")
    rows = tokmill.chat(tmp_path / "a.parquet", model="gpt-4o").rows
    assert rows["estimated"].to_pylist() == [False, True]


def test_a_file_with_no_usage_is_no_fault(tmp_path):
    write(tmp_path / "calls.jsonl", [CALL])
    write(tmp_path / "journal.jsonl", [{"event": "started"}])
    pq.write_table(pa.table({"name": ["ann"]}), tmp_path / "people.parquet")
    summary = tokmill.chat(tmp_path).summary
    assert (summary["totals"]["cost_usd"], summary["null_rows"]) == (CALL_COST, 2)


@pytest.mark.parametrize("first", ["calls.jsonl", "calls.json"])
def test_a_folders_other_formats_are_read_if_they_have_figures(tmp_path, first):
    write(tmp_path / first, [CALL])
    (tmp_path / "more.csv").write_text("model,prompt_tokens,completion_tokens\ngpt-4o,1000,100\n")
    (tmp_path / "agent.json").write_text(json.dumps({"steps": [{"tokensIn": 5}]}, indent=1))
    (tmp_path / "notes.txt").write_text('{"tokens": 5}')
    summary = tokmill.chat(tmp_path).summary
    assert (summary["totals"]["cost_usd"], summary["totals"]["unpriced_rows"]) == (0.007, 1)


def test_a_folders_other_files_are_left_alone(tmp_path):
    write(tmp_path / "calls.jsonl", [CALL])
    (tmp_path / "summary.json").write_text(json.dumps(tokmill.chat(tmp_path).summary))
    (tmp_path / "names.json").write_text('["ann", "bo"]')
    (tmp_path / "broken.json").write_text("{\n// a comment")
    (tmp_path / "tool-results").mkdir()
    write(tmp_path / "tool-results/1.json", [{"price": 5}])
    assert tokmill.chat(tmp_path).summary["rows"] == 1


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([CALL], "cost $"),
        ([CALL | {"side_tokens": 5}], "cost at least $"),
        ([CALL | {"cost": 0.001}], "cost at most $"),
        ([CALL | {"cost": 0.001}, CALL | {"cost": 1}], "cost about $"),
        ([CALL | {"cost": 0.001}, {"tokens": 1}], "cost about $"),
        ([CALL, {"tokens": 1}], "cost at least $"),
    ],
)
def test_the_answer_says_which_way_it_may_err(tokmill_cli, tmp_path, rows, words):
    assert words in tokmill_cli("chat", write(tmp_path / "log.jsonl", rows)).stdout


def test_a_key_stays_text_in_the_terminal(tokmill_cli, tmp_path):
    path = write(tmp_path / "a.jsonl", [CALL | {"\x1b[2J[red]tokens": 5}])
    run = tokmill_cli("chat", path, "--verbose")
    assert "[red]tokens" in run.stdout
    assert "\x1b" not in run.stdout + run.stderr
