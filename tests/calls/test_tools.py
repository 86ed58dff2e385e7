"""These rules hold for the records of every logging tool."""

import pytest

import tokmill
from tests.calls.logs import (
    ASKED,
    WHEN,
    chat_response,
    claude_usage,
    write,
)
from tests.calls.records import ANTHROPIC_USAGE, COST, EXPORTS, SONNET, claude_line, token_count
from tests.calls.test_apis import STREAMS


@pytest.mark.parametrize(("shape", "record"), EXPORTS)
def test_an_export_is_recognised_and_charged_once_across_files(bill, shape, record):
    exported_again = record | {"export": "second"}  # so that its file is no mere copy
    billed = bill([record], [exported_again], group_by="_time:day")
    assert (float(billed.cost), billed.shapes, billed.reasons) == (COST, [shape], [])
    assert billed.rows["_status"] == ["duplicate", "ok"]
    assert (billed.totals["logged_prompt_tokens"], billed.totals["cached_tokens"]) == (1000, 800)
    assert [group["key"]["_time:day"] for group in billed.summary["groups"]] == [WHEN[:10]]


def test_all_shapes_in_one_file_with_an_apis_own_repeated_ids(bill):
    records = [*dict(EXPORTS).values(), *[chat_response(id="mock")] * 2]
    billed = bill(records)
    assert billed.costs == [COST] * (len(records) - 2) + [0.0035] * 2


def test_realtime_events_take_the_model_of_their_session(bill):
    session = {"event_id": "1", "type": "session.created", "session": {"model": "gpt-realtime"}}
    done = {"event_id": "2", "type": "response.done", "response": {"usage": claude_usage()}}
    assert bill([session, done]).costs == [None, 0.0056]


def test_map_and_shape(bill, tmp_path):
    row = {"llm": SONNET, "stats": {"in": 1000, "out": 100, "hit": 800}, "key": 7}
    paths = {"model": "llm", "prompt_tokens": "stats.in", "completion_tokens": "stats.out"}
    billed = bill([row, row], map=paths | {"cached_tokens": "stats.hit", "id": "key"})
    assert (float(billed.cost), billed.shapes) == (COST, ["usage-table"])
    both = [claude_line(), chat_response()]
    assert bill(both, shape="claude-code").costs == [COST, None]
    assert bill(both, shape="plain").costs == [None, 0.0035]
    for options, words in [
        ({"shape": "langfus"}, "Did you mean langfuse"),
        ({"map": "tokens=a"}, "prompt_tokens"),
        ({"map": "model"}, "FIELD=PATH"),
        ({"map": paths | {"model": "lm"}}, "no column lm"),
    ]:
        with pytest.raises(tokmill.UsageError, match=words):
            tokmill.chat(write(tmp_path / "own.jsonl", [row]), **options)


def test_text_columns_that_are_named_like_a_tools_reject_nothing(tmp_path):
    names = "model,input_tokens,output_tokens,message,type,data,prompt,text,result,custom"
    (tmp_path / "in.csv").write_text(f"{names}\ngpt-4o,1000,100{',some words' * 7}\n")
    assert float(tokmill.chat(tmp_path / "in.csv").summary["totals"]["cost_usd"]) == 0.0035


def mutations(value):
    """Yield copies of the value in which one part, at any depth, is something else."""
    yield from (None, "x", -1, [], [[5]], {"a": {}})
    if isinstance(value, dict):
        for key, item in value.items():
            for mutation in mutations(item):
                yield value | {key: mutation}
    elif isinstance(value, list):
        for index, item in enumerate(value):
            for mutation in mutations(item):
                yield [*value[:index], mutation, *value[index + 1 :]]


def test_a_damaged_record_costs_only_its_own_row(bill):
    records = [record for _, record in EXPORTS] + [token_count(1, 1), chat_response()]
    records += [
        {"model": "gpt-4o", "messages": ASKED, "response": events}
        for _, events, _ in STREAMS.values()
    ]
    damaged = []
    for record in records:
        damaged += (mutation for mutation in mutations(record) if isinstance(mutation, dict))
    billed = bill(damaged, on_bad_row="skip")
    assert billed.summary["rows"] == len(damaged)
    assert 0 < billed.summary["rejected_rows"] < len(damaged) / 2


@pytest.mark.parametrize(
    "columns",
    [
        {"request_created_at": WHEN},
        {"sessionId": "s", "type": "chat", "uuid": "u"},
        {"spend": 0, "request_id": "r"},
        {"name": "n", "attributes": {"team": "red"}, "span_id": "a"},
    ],
)
def test_a_plain_log_with_a_tools_column_names_is_still_read(bill, columns):
    assert bill([{"model": SONNET, **ANTHROPIC_USAGE, **columns}]).costs == [COST]
