"""These tests bill Batch files."""

import json

import pytest

import tokmill
from tests.calls.logs import (
    ASKED,
    WHEN,
    chat_response,
    claude_response,
    write,
)
from tests.calls.records import (
    SONNET,
)


@pytest.mark.parametrize(
    ("shape", "record", "cost"),
    [
        (
            "anthropic-batch",
            {"custom_id": "1", "result": {"type": "succeeded", "message": claude_response()}},
            0.00225,
        ),
        ("openai-batch", {"custom_id": "1", "response": {"body": chat_response()}}, 0.00175),
        (
            "gemini-batch",
            {
                "key": "1",
                "response": {
                    "modelVersion": "gemini-2.5-flash",
                    "usageMetadata": {"promptTokenCount": 1000},
                },
            },
            0.00015,
        ),
        (
            "bedrock-batch",
            {"modelInput": {"messages": ASKED}, "modelOutput": claude_response(model=SONNET)},
            0.002475,
        ),
    ],
)
def test_batch_files(bill, shape, record, cost):
    billed = bill([record])
    assert (billed.costs, billed.shapes) == ([cost], [shape])


def test_batch_results_as_json_text(bill):
    result = {"type": "succeeded", "message": claude_response()}
    gemini = {"modelVersion": "gemini-2.5-flash", "usageMetadata": {"promptTokenCount": 1000}}
    rows = [
        {"custom_id": "a", "result": json.dumps(result)},
        {"key": "a", "response": json.dumps(gemini)},
    ]
    assert bill([*rows, rows[1] | {"timestamp": WHEN}]).costs == [0.00225, 0.00015, 0.0003]


CONTENTS = [{"role": "user", "parts": [{"text": "Name a river."}]}]
GEMINI_RESPONSE = {"modelVersion": "gemini-2.5-flash", "usageMetadata": {"promptTokenCount": 1000}}
OPENAI_REQUEST = {"custom_id": "1", "body": {"model": "gpt-4o", "messages": ASKED}}
OPENAI_RESULT = {"custom_id": "1", "response": {"body": chat_response()}}
PAIRS = [
    (OPENAI_REQUEST, OPENAI_RESULT, 0.00175),
    (OPENAI_REQUEST, {"custom_id": "1", "error": {"code": "batch_expired"}}, 0),
    (
        {"custom_id": "1", "params": {"model": SONNET, "messages": ASKED}},
        {"custom_id": "1", "result": {"type": "succeeded", "message": claude_response()}},
        0.00225,
    ),
    (
        {"key": "1", "request": {"contents": CONTENTS}},
        {"key": "1", "response": GEMINI_RESPONSE},
        0.00015,
    ),
    (
        {"request": {"contents": CONTENTS}},
        {
            "processed_time": WHEN,
            "request": {
                "contents": [
                    {"parts": [{"text": "Name a river.", "fileData": None}], "role": "user"}
                ]
            },
            "response": GEMINI_RESPONSE,
        },
        0.00015,
    ),
    (
        {"modelInput": {"messages": ASKED}},
        {
            "recordId": "R",
            "modelInput": {"messages": ASKED},
            "modelOutput": claude_response(model=SONNET),
        },
        0.002475,
    ),
]


@pytest.mark.parametrize(("asked", "result", "cost"), PAIRS)
def test_a_result_takes_the_place_of_its_request(bill, asked, result, cost):
    billed = bill([asked], [result])
    assert (float(billed.cost), billed.totals["unpriced_rows"]) == (cost, 0)
    assert billed.rows["_status"] == ["duplicate", "ok"]


@pytest.mark.parametrize(("asked", "result"), [pair[:2] for pair in PAIRS])
def test_ids_that_repeat_in_other_batches(bill, asked, result):
    """Two of these three batches have results. No file is a mere copy of another."""
    records = [asked, result, asked, result, asked]
    billed = bill(*([record | {"file": "x" * number}] for number, record in enumerate(records)))
    assert billed.rows["_status"] == ["duplicate", "ok", "duplicate", "ok", "ok"]


def test_a_result_does_not_answer_another_providers_request(bill):
    assert bill([OPENAI_REQUEST], [PAIRS[2][1]]).summary["duplicate_rows"] == 0


def test_other_jobs_keep_a_request_beside_its_result(tmp_path):
    files = [
        write(tmp_path / "in.jsonl", [OPENAI_REQUEST]),
        write(tmp_path / "out.jsonl", [OPENAI_RESULT]),
    ]
    assert tokmill.cache(files).summary["duplicate_rows"] == 0


def test_a_lone_file_of_requests_can_be_sampled(tmp_path):
    requests = write(tmp_path / "in.jsonl", [OPENAI_REQUEST] * 50)
    assert tokmill.chat(requests, sample=0.5).summary["totals"]["cost_usd"] > 0
    with pytest.raises(tokmill.UsageError, match="Leave --sample out"):
        tokmill.chat([requests, write(tmp_path / "out.jsonl", [OPENAI_RESULT])], sample=0.5)
