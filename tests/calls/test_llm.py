"""These tests bill the output of `llm logs --json`."""

import json

import pytest

import tokmill
from tests.calls.logs import WHEN, openai_usage

CACHED = {"prompt_tokens_details": {"cached_tokens": 800}}


def logged(model="gpt-4o", details=None, **more):
    return {
        "id": "01k9q0000000000000000000a1",
        "model": model,
        "conversation_id": "c1",
        "duration_ms": 900,
        "datetime_utc": WHEN,
        "prompt": "Name a river.",
        "response": "Nile",
        "input_tokens": 1000,
        "output_tokens": 100,
        "token_details": details and json.dumps(details),
        **more,
    }


@pytest.mark.parametrize(
    ("record", "cost"),
    [
        (logged(), 0.0035),
        (logged(details=CACHED), 0.0025),
        (logged(details=CACHED, response_json={"usage": openai_usage(**CACHED)}), 0.0025),
        # The oldest versions have the usage only in the response.
        (
            logged(input_tokens=None, output_tokens=None, response_json={"usage": openai_usage()}),
            0.0035,
        ),
        (logged(resolved_model="gpt-4o-2024-05-13"), 0.0065),
        (logged(options_json={"service_tier": "priority"}), 0.00595),
        (logged("anthropic/claude-sonnet-4-5", {"cache_read_input_tokens": 800}), 0.00474),
        (logged("anthropic/claude-opus-4-8", options_json={"fast": True}), 0.015),
        (logged("openrouter/z-ai/glm-4.6", {"cost": 0.004}), 0.004),
        (
            logged(
                "mistral/mistral-large-2411",
                response_json={"chunks": [{"choices": [], "usage": openai_usage()}]},
            ),
            0.0026,
        ),
        # The plugin has added the thoughts and the tool's prompt to its counts.
        (
            logged(
                "gemini/gemini-2.5-flash",
                {
                    "candidatesTokenCount": 40,
                    "thoughtsTokenCount": 60,
                    "toolUsePromptTokenCount": 300,
                },
            ),
            0.00055,
        ),
        (logged("gemini/gemini-2.5-flash", {"thoughtsTokenCount": 100}), 0.00055),
        # An earlier version has not.
        (logged("gemini/gemini-2.5-flash", {"thoughtsTokenCount": 60}), 0.0007),
    ],
)
def test_each_plugins_usage(bill, record, cost):
    billed = bill([record])
    assert (billed.shapes, billed.costs, billed.reasons) == (["llm"], [cost], [])


def test_exports_that_overlap(bill):
    billed = bill([logged()], [logged(), logged(id="01k9q0000000000000000000a2")])
    assert (float(billed.cost), billed.rows["_session"][-1]) == (0.007, "c1")


def test_what_was_said_is_no_figure(bill):
    said = '{"usage": {"total_tokens": 900000000}}'
    record = logged(prompt=said, response=said, tool_results=[{"id": 1, "output": said}])
    assert bill([record]).reasons == []


def test_what_is_not_known(bill):
    assert bill([logged(input_tokens=None, output_tokens=None)]).costs == [None]
    assert bill([logged(details={"new_tokens": 5})]).reasons == ["unread usage key: new_tokens"]
    assert bill([logged(prompt_fragments=[])]).totals["estimated_cost_rows"] == 1
    with pytest.raises(tokmill.DataError, match="token_details"):
        bill([logged(token_details="{")])
