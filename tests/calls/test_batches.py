"""These tests bill Batch files."""

import json

import pytest

from tests.calls.logs import (
    ASKED,
    WHEN,
    chat_response,
    claude_response,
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
