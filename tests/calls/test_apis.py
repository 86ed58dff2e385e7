"""Each API's response is billed, whole or streamed.

A million tokens of input and of output cost $2.50 and $10 on gpt-4o, and $3 and $15 on Sonnet 4.5.
"""

import base64
import json

import pytest

from tests.calls.logs import (
    ASKED,
    chat_response,
    claude_response,
    claude_usage,
    openai_usage,
    server_sent,
)
from tokmill.calls.content.requests import calls_of, text_of
from tokmill.calls.exchanges import read_exchange

BEDROCK_URL = "https://bedrock-runtime.us-east-1.amazonaws.com/model/{}/{}"
SONNET = "anthropic.claude-sonnet-4-5-20250929-v1%3A0"
GEMINI_URL = (
    "https://generativelanguage.googleapis.com/v1beta/models/gemini-2.5-flash:generateContent"
)
GEMINI_USAGE = {"promptTokenCount": 1000, "candidatesTokenCount": 100, "thoughtsTokenCount": 300}
CONVERSE_USAGE = {"inputTokens": 1000, "outputTokens": 100, "cacheReadInputTokens": 500}
BILLED_UNITS = {"billed_units": claude_usage(), "tokens": claude_usage(1500), "cached_tokens": 400}


def candidate(text, **more):
    return {"candidates": [{"content": {"parts": [{"text": text}]}, **more}]}


def as_bedrock_chunk(event):
    return {"chunk": {"bytes": base64.b64encode(json.dumps(event).encode()).decode()}}


def responses_body(*output, model="gpt-4o", **more):
    return {
        "object": "response",
        "model": model,
        "output": list(output),
        "usage": claude_usage(),
        **more,
    }


CHAT_EVENTS = [
    {"model": "gpt-4o", "choices": [{"delta": {"content": "Ni"}, "token_ids": [1]}]},
    {"choices": [{"delta": {"content": "le"}, "token_ids": [2]}], "usage": None},
    {"choices": [], "usage": openai_usage()},
]
CLAUDE_EVENTS = [
    {"type": "message_start", "message": claude_response(claude_usage(1000, 1)) | {"content": []}},
    {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
    *({"type": "content_block_delta", "index": 0, "delta": {"text": t}} for t in ("Ni", "le")),
    {"type": "message_delta", "usage": {"output_tokens": 100}},
]
OUTPUT_MESSAGE = {
    "type": "message",
    "role": "assistant",
    "content": [{"type": "output_text", "text": "Nile"}],
}
# Each shape has its URL, its events and their cost.
STREAMS = {
    "openai-chat": ("", CHAT_EVENTS, 0.0035),
    "anthropic": ("", CLAUDE_EVENTS, 0.0045),
    "openai-responses": (
        "",
        [
            {"type": "response.created", "response": responses_body(usage=None)},
            {"type": "response.completed", "response": responses_body(OUTPUT_MESSAGE)},
        ],
        0.0035,
    ),
    "gemini": (
        GEMINI_URL,
        [
            candidate("Ni") | {"usageMetadata": {"promptTokenCount": 1000}},
            candidate("le", finishReason="STOP") | {"usageMetadata": GEMINI_USAGE},
        ],
        0.0013,
    ),
    "bedrock-converse": (
        BEDROCK_URL.format(f"us.{SONNET}", "converse-stream"),
        [
            {"messageStart": {"role": "assistant"}},
            *({"contentBlockDelta": {"delta": {"text": text}}} for text in ("Ni", "le")),
            {"metadata": {"usage": CONVERSE_USAGE}},
        ],
        0.005115,
    ),
    "cohere": (
        "https://api.cohere.com/v2/chat",
        [
            {"type": "content-delta", "delta": {"message": {"content": {"text": "Nile"}}}},
            {"type": "message-end", "delta": {"usage": BILLED_UNITS}},
        ],
        0.0035,
    ),
}


@pytest.mark.parametrize("shape", STREAMS)
def test_a_stream_in_each_form(bill, shape):
    url, events, cost = STREAMS[shape]
    forms = [
        events,
        server_sent(*events),
        json.dumps(events),
        [as_bedrock_chunk(event) for event in events],
        "\n".join(map(json.dumps, events)),
    ]
    request = {"model": "command-a-03-2025", "messages": ASKED} if shape == "cohere" else None
    rows = [{"url": url, "request": request, "response": form, "usage": None} for form in forms]
    billed = bill(rows, column="request")
    assert (billed.costs, billed.shapes, billed.reasons) == ([cost] * len(forms), [shape], [])
    for form in forms:
        assert text_of(read_exchange(None, form).replies()[0]) == "Nile"


def test_a_stream_keeps_its_ids_and_tool_calls():
    assert read_exchange(None, CHAT_EVENTS).response["choices"][0]["token_ids"] == [1, 2]
    pieces = [
        {"id": "a", "function": {"name": "find", "arguments": '{"a"'}},
        {"function": {"arguments": ":1}"}},
    ]
    events = [{"choices": [{"delta": {"tool_calls": [piece]}}]} for piece in pieces]
    (call,) = calls_of(read_exchange(None, events).replies()[0])
    assert (call.id, call.name, call.arguments) == ("a", "find", '{"a":1}')


def test_streams_that_end_badly(bill):
    error = {"type": "error", "error": {"type": "overloaded_error"}}
    streams = [CLAUDE_EVENTS[:-1], [*CLAUDE_EVENTS, error], [error], CHAT_EVENTS[:-1]]
    billed = bill(
        [
            {"model": "claude-sonnet-4-5", "response": server_sent(*events), "request": None}
            for events in streams
        ],
        column="request",
    )
    assert billed.rows["cost_basis"] == ["logged", "logged", "free", "unpriced"]
    assert billed.rows["estimated"] == [True, True, False, True]


IMAGE_USAGE = claude_usage(
    300, 1000, input_tokens_details={"text_tokens": 100, "image_tokens": 200}
)
REALTIME_USAGE = claude_usage(
    input_token_details={
        "audio_tokens": 600,
        "cached_tokens": 200,
        "cached_tokens_details": {"audio_tokens": 100},
    },
    output_token_details={"audio_tokens": 80, "text_tokens": 20},
)
SEARCH = {"type": "web_search_call", "action": {"type": "search"}}


@pytest.mark.parametrize(
    ("shape", "record", "cost"),
    [
        ("openai-chat", chat_response(), 0.0035),
        ("anthropic", claude_response(), 0.0045),
        (
            "gemini",
            candidate("Nile") | {"modelVersion": "gemini-2.5-flash", "usageMetadata": GEMINI_USAGE},
            0.0013,
        ),
        (
            "gemini",
            {"model_version": "gemini-2.5-flash", "usage_metadata": {"prompt_token_count": 1000}},
            0.0003,
        ),
        (
            "openai-responses",
            responses_body(SEARCH, SEARCH | {"action": {"type": "open_page"}}, model="gpt-5"),
            0.01225,
        ),
        ("openai-responses", responses_body({"type": "file_search_call"}), 0.006),
        (
            "openai-responses",
            responses_body(tool_usage={"image_gen": IMAGE_USAGE | {"total_tokens": 1300}}),
            0.046,
        ),
        (
            "openai-embeddings",
            {"request": {"model": "text-embedding-3-small", "input": ["a", "b"]}},
            4e-8,
        ),
        (
            "openai-images",
            {
                "model": "gpt-image-1",
                "response": {"data": [{"b64_json": ""}], "usage": IMAGE_USAGE},
            },
            0.0425,
        ),
        (
            "openai-realtime",
            {
                "model": "gpt-realtime",
                "response": {"object": "realtime.response", "usage": REALTIME_USAGE},
            },
            0.02272,
        ),
        (
            "openai-audio",
            {"model": "whisper-1", "response": {"text": "Hi", "usage": {"seconds": 60}}},
            0.006,
        ),
        ("openai-audio", {"request": {"model": "tts-1", "voice": "ash", "input": "Nile"}}, 0.00006),
        (
            "anthropic",
            {
                "url": BEDROCK_URL.format(f"global.{SONNET}", "invoke"),
                "response": claude_response(),
            },
            0.0045,
        ),
        (
            "anthropic",
            {"url": BEDROCK_URL.format(f"eu.{SONNET}", "invoke"), "response": claude_response()},
            0.00495,
        ),
        (
            "bedrock-invoke",
            {
                "url": BEDROCK_URL.format("amazon.titan-text-express-v1", "invoke"),
                "request": {"inputText": "Hi"},
                "response": {"inputTextTokenCount": 1000, "results": [{"tokenCount": 100}]},
            },
            0.00026,
        ),
    ],
)
def test_a_whole_response(bill, shape, record, cost):
    billed = bill([record])
    assert (billed.costs, billed.shapes, billed.totals["estimated_cost_rows"]) == (
        [cost],
        [shape],
        0,
    )


@pytest.mark.parametrize(
    "failure",
    [
        {"response": {"error": {"message": "Slow down"}}},
        {"status": 429},
        {"response": {"status_code": 500, "body": "Bad gateway"}},
        {"error": "Timed out"},
        {"status": "400", "request": {"model": "no-such-model", "messages": [{"content": 5}]}},
        {
            "url": "https://api.anthropic.com/v1/messages/count_tokens",
            "response": {"input_tokens": 9},
        },
    ],
)
def test_failed_calls_are_free(bill, failure):
    billed = bill(
        [{"request": {"model": "gpt-4o", "messages": ASKED}} | failure], budget={"cost_usd": 0}
    )
    assert (billed.costs, billed.rows["cost_basis"], billed.totals["calls"]) == ([0], ["free"], 0)
    assert billed.summary["over_budget"] == []


@pytest.mark.parametrize(
    ("response", "words"),
    [
        (responses_body({"type": "code_interpreter_call"}), "code interpreter"),
        (responses_body({"type": "image_generation_call"}), "image generation"),
        (
            claude_response(id="msg_bdrk_1", model="claude-sonnet-4-5-20250929"),
            "global or regional",
        ),
        ({"answer": "Nile", "spent": 5}, "not understood"),
        (
            {
                "usageMetadata": GEMINI_USAGE,
                "modelVersion": "gemini-2.5-flash",
                "candidates": [{"groundingMetadata": {"webSearchQueries": ["a"]}}],
            },
            "grounding",
        ),
    ],
)
def test_what_the_usage_cannot_show_is_marked(bill, response, words):
    model = response.get("model") or response.get("modelVersion") or "gpt-4o"
    billed = bill([{"request": {"model": model, "messages": ASKED}, "response": response}])
    assert billed.totals["estimated_cost_rows"] == 1
    assert words in billed.reasons[0]


INTERACTION = {
    "object": "interaction",
    "model": "gemini-2.5-flash",
    "usage": {
        "total_input_tokens": 1000,
        "input_tokens_by_modality": [{"modality": "audio", "tokens": 500}],
        "total_output_tokens": 100,
        "total_thought_tokens": 300,
    },
}
USAGE_WITH_NUMBERED_ENUMS = GEMINI_USAGE | {
    "trafficType": 1,
    "promptTokensDetails": [{"modality": 4, "tokenCount": 500}],
}
VECTORS = {"predictions": [{"embeddings": {"statistics": {"token_count": 500}}}] * 2}
ROUTED = {
    "stopReason": "end_turn",
    "usage": {"inputTokens": 1000, "outputTokens": 100},
    "trace": {"promptRouter": {"invokedModelId": "anthropic.claude-sonnet-4-5-20250929-v1:0"}},
}
ROUTER = "arn%3Aaws%3Abedrock%3Aus-east-1%3A0%3Adefault-prompt-router%2Fanthropic.claude%3A1"


@pytest.mark.parametrize(
    ("record", "cost"),
    [
        ({"response": INTERACTION}, 0.00165),
        ({"response": server_sent({"interaction": INTERACTION})}, 0.00165),
        ({"url": GEMINI_URL, "response": {"usageMetadata": USAGE_WITH_NUMBERED_ENUMS}}, 0.00165),
        ({"model": "gemini-embedding-001", "request": {}, "response": VECTORS}, 0.00015),
    ],
)
def test_less_common_responses(bill, record, cost):
    billed = bill([record])
    assert (billed.costs, billed.reasons) == ([cost], [])


def test_a_rerank_is_unpriced_and_no_bad_row(bill):
    response = {"meta": {"billed_units": {"search_units": 1}}}
    row = {"provider": "cohere", "request": {"model": "rerank-v3.5"}, "response": response}
    assert bill([row]).rows["cost_basis"] == ["unpriced"]


def test_a_deployment_is_counted_as_the_model_that_answered(bill):
    response = chat_response() | {"usage": None}
    billed = bill([{"request": {"model": "ours", "messages": ASKED}, "response": response}])
    assert (billed.rows["model"], billed.rows["cost_basis"]) == (["gpt-4o"], ["counted"])


@pytest.mark.parametrize(
    ("response", "words"),
    [
        (responses_body() | {"status": "queued", "usage": None}, "not finished"),
        (responses_body(SEARCH, tools=[{"type": "web_search_preview"}]), "web_search_preview"),
        (claude_response(stop_reason="refusal") | {"content": []}, "refusal"),
    ],
)
def test_doubtful_charges_are_marked(bill, response, words):
    billed = bill([{"request": {"messages": ASKED}, "response": response}])
    assert billed.totals["estimated_cost_rows"] == 1
    assert words in billed.reasons[0]


def test_a_prompt_router_has_a_fee_of_its_own(bill):
    billed = bill([{"url": BEDROCK_URL.format(ROUTER, "converse"), "response": ROUTED}])
    assert billed.costs == [0.00495]
    assert billed.reasons == ["fee that the usage does not show: prompt router"]


def with_tools(*names):
    blocks = [{"type": "server_tool_use", "name": name, "input": {}} for name in names]
    return claude_response() | {"content": blocks, "container": {"id": "c"}}


def grounded(**grounding):
    counts = {"promptTokenCount": 1000}
    candidates = [{"finishReason": "STOP", "groundingMetadata": grounding}]
    return {"modelVersion": "gemini-2.5-flash", "candidates": candidates, "usageMetadata": counts}


def with_output(**item):
    return {"object": "response", "model": "gpt-5", "output": [item], "usage": claude_usage()}


@pytest.mark.parametrize(
    ("response", "tool"),
    [
        (with_tools("bash_code_execution"), "code execution"),
        (with_tools("code_execution", "web_fetch"), None),
        (claude_response() | {"amazon-bedrock-guardrailAction": "NONE"}, "guardrail"),
        (grounded(groundingChunks=[{"maps": {"title": "Cafe"}}]), "grounding with Maps"),
        (grounded(retrievalQueries=["rivers"]), "grounding with your data"),
        (with_output(type="shell_call", environment={"type": "container_auto"}), "hosted shell"),
        (with_output(type="shell_call", environment={"type": "local"}), None),
        (chat_response("gpt-4o-search-preview"), "web search"),
    ],
)
def test_a_fee_that_is_left_out_makes_a_lower_bound(bill, response, tool):
    billed = bill([{"response": response}])
    assert billed.reasons == ([f"fee that the usage does not show: {tool}"] if tool else [])
    assert billed.totals["at_least_rows"] == bool(tool)


def test_a_realtime_session_pays_for_its_transcriptions(bill):
    session = {"model": "gpt-realtime", "input_audio_transcription": {"model": "gpt-4o-transcribe"}}
    heard = claude_usage(type="tokens", input_token_details={"audio_tokens": 1000})
    events = [
        {"type": "session.created", "session": session},
        {"type": "conversation.item.input_audio_transcription.completed", "usage": heard},
        {"type": "response.done", "response": {"usage": claude_usage(1000, 0)}},
    ]
    for rows in ([{"response": events}], [event | {"event_id": "e"} for event in events]):
        billed = bill(rows)
        assert (float(billed.cost), billed.reasons) == (0.011, [])
