"""These tests bill spans as each library writes them."""

import json

import pytest

from tests.calls.logs import exact
from tests.calls.telemetry import gen_ai, span, traces

SONNET = "claude-sonnet-4-6"  # $3 in, $15 out, $0.30 to read, $3.75 or $6 to write
FLASH = "gemini-2.5-flash"  # $0.30 in, $2.50 out
NO_CACHE = {"cache_read__input_tokens": 0, "cache_write__input_tokens": 0}
CLAUDES_USAGE = {
    "input_tokens": 100,
    "output_tokens": 200,
    "cache_creation_input_tokens": 10_000,
    "cache_creation": {"ephemeral_1h_input_tokens": 10_000},
    "server_tool_use": {"web_search_requests": 2},
}
CLAUDES_COST = "0.0833"
CLAUDES_COPY = gen_ai(SONNET, 10_100, 200, cache_creation__input_tokens=10_000)
OPENAIS_USAGE = {
    "prompt_tokens": 100_000,
    "completion_tokens": 2000,
    "prompt_tokens_details": {"cached_tokens": 80_000},
}
OPENAIS_COST = "0.055"  # on gpt-5: $1.25 in, $10 out, $0.125 to read
LANGCHAINS_USAGE = {
    "input_tokens": 100_000,
    "output_tokens": 2000,
    "input_token_details": {"cache_read": 80_000},
}


def vercel(provider, model, metadata=None, operation="ai.streamText.doStream", **usage):
    attributes = {"ai.operationId": operation, "ai.model.provider": provider, "ai.model.id": model}
    if metadata:
        attributes["ai.response.providerMetadata"] = metadata
    return attributes | {f"ai.usage.{name.replace('__', '.')}": n for name, n in usage.items()}


def openinference(model, prompt, completion, output):
    return {
        "openinference.span.kind": "LLM",
        "llm.model_name": model,
        "llm.token_count.prompt": prompt,
        "llm.token_count.completion": completion,
        "output.value": output,
    }


OPENLIT = {"telemetry.sdk.name": "openlit"}
EXACT = {
    "audio": (
        gen_ai("gpt-audio", 1000, 1000, audio__input_tokens=900, audio__output_tokens=900),
        "0.08765",
    ),
    "embedding": (
        {
            "openinference.span.kind": "EMBEDDING",
            "embedding.model_name": "text-embedding-3-small",
            "llm.token_count.prompt": 8000,
        },
        "0.00016",
    ),
    "regional endpoint": (
        gen_ai(SONNET, 10_000, 1000, **NO_CACHE)
        | {"gen_ai.provider.name": "gcp.vertex_ai"}
        | {"server.address": "us-east5-aiplatform.googleapis.com"},
        "0.0495",
    ),
    "anthropic's lifetimes and searches": (
        CLAUDES_COPY
        | {"anthropic.usage.cache_creation.ephemeral_1h_input_tokens": 10_000}
        | {"anthropic.usage.server_tool_use.web_search_requests": 2},
        CLAUDES_COST,
    ),
    "logfire's raw usage": (CLAUDES_COPY | {"gen_ai.usage.raw": CLAUDES_USAGE}, CLAUDES_COST),
    "pydantic's details": (
        CLAUDES_COPY
        | {"gen_ai.usage.details.input_tokens": 100}
        | {"gen_ai.usage.details.cache_creation_input_tokens": 10_000}
        | {"gen_ai.usage.details.ephemeral_1h_input_tokens": 10_000}
        | {"gen_ai.usage.details.web_search_requests": 2},
        CLAUDES_COST,
    ),
    "pydantic's compaction": (
        gen_ai(SONNET, 50_100, 300, details__compaction_input_tokens=50_000)
        | {"model_request_parameters": "{}"},
        "0.1548",
    ),
    "openinference's response": (
        openinference(SONNET, 10_100, 200, {"type": "message", "usage": CLAUDES_USAGE}),
        CLAUDES_COST,
    ),
    "openinference's tier": (
        openinference(
            "gpt-5", 100_000, 2000, {"choices": [], "service_tier": "flex", "usage": OPENAIS_USAGE}
        ),
        "0.0275",
    ),
    "openinference's langchain": (
        openinference(
            "gpt-5",
            100_000,
            2000,
            {"generations": [[{"message": {"kwargs": {"usage_metadata": LANGCHAINS_USAGE}}}]]},
        ),
        OPENAIS_COST,
    ),
    "ai sdk 4, openai": (
        vercel(
            "openai.chat",
            "gpt-5",
            {"openai": {"cachedPromptTokens": 80_000, "reasoningTokens": 500}},
            promptTokens=100_000,
            completionTokens=2000,
        ),
        OPENAIS_COST,
    ),
    "ai sdk 4, anthropic": (
        vercel(
            "anthropic.messages",
            SONNET,
            {"anthropic": {"cacheCreationInputTokens": 0, "cacheReadInputTokens": 2000}},
            promptTokens=5000,
            completionTokens=100,
        ),
        "0.0171",
    ),
    "ai sdk 5, stale output": (
        vercel(
            "anthropic.messages",
            SONNET,
            {"anthropic": {"usage": CLAUDES_USAGE | {"output_tokens": 1}}},
            inputTokens=100,
            outputTokens=200,
            totalTokens=300,
        ),
        CLAUDES_COST,
    ),
    "ai sdk 5, gemini's thoughts and tools": (
        vercel(
            "google.generative-ai",
            FLASH,
            inputTokens=100,
            outputTokens=60,
            reasoningTokens=40,
            totalTokens=1100,
        )
        | {"ai.request.headers.user-agent": "ai/5.0.299"},
        "0.00055",
    ),
    "ai sdk 6": (
        vercel(
            "anthropic.messages",
            SONNET,
            inputTokens=7000,
            inputTokenDetails__noCacheTokens=5000,
            inputTokenDetails__cacheReadTokens=2000,
            inputTokenDetails__cacheWriteTokens=0,
            outputTokens=100,
        ),
        "0.0171",
    ),
    "ai sdk 6, before it logged details": (
        vercel(
            "anthropic.messages",
            SONNET,
            {"anthropic": {"cacheCreationInputTokens": 0}},
            inputTokens=7000,
            cachedInputTokens=2000,
            outputTokens=100,
        )
        | {"ai.request.headers.user-agent": "ai/6.0.1"},
        "0.0171",
    ),
    "vercel's gateway": (
        vercel(
            "gateway",
            "openai/gpt-5",
            {"gateway": {"cost": "0.0625", "marketCost": "0.0625"}},
            inputTokens=100_000,
            outputTokens=2000,
        ),
        "0.0625",
    ),
    "openlit, anthropic": (
        gen_ai(SONNET, 5000, 100, cache_read__input_tokens=2000, cache_creation__input_tokens=0)
        | OPENLIT
        | {"gen_ai.provider.name": "anthropic", "gen_ai.client.token.usage": 5100},
        "0.0171",
    ),
    "openlit, gemini": (
        gen_ai(FLASH, 1000, 60, reasoning_tokens=40) | OPENLIT | {"gen_ai.provider.name": "gemini"},
        "0.00055",
    ),
    "langsmith's repr": (
        gen_ai("gpt-5", 100_000, 2000, input_token_details="{'cache_read': 80000}"),
        OPENAIS_COST,
    ),
    "langfuse's details": (
        {
            "langfuse.observation.type": "generation",
            "langfuse.observation.model.name": "gpt-5",
            "langfuse.observation.usage_details": {
                "input": 20_000,
                "input_cache_read": 80_000,
                "output": 2000,
            },
        },
        OPENAIS_COST,
    ),
    "litellm": (
        gen_ai("gpt-5", 100_000, 2000)
        | {"metadata.usage_object": repr(OPENAIS_USAGE | {"completion_tokens_details": None})}
        | {"hidden_params": {"response_cost": 0.055}},
        OPENAIS_COST,
    ),
    "mlflow": (
        {
            "mlflow.spanType": '"CHAT_MODEL"',
            "mlflow.llm.model": '"gpt-5"',
            "mlflow.chat.tokenUsage": {
                "input_tokens": 100_000,
                "output_tokens": 2000,
                "cache_read_input_tokens": 80_000,
            },
        },
        OPENAIS_COST,
    ),
    "adk": (
        gen_ai(FLASH, 1000, 60)
        | {"gen_ai.system": "gcp.vertex.agent"}
        | {
            "gcp.vertex.agent.llm_response": {
                "usage_metadata": {
                    "prompt_token_count": 1000,
                    "candidates_token_count": 60,
                    "thoughts_token_count": 40,
                }
            }
        },
        "0.00055",
    ),
    "a framework as the provider": (
        gen_ai(SONNET, 1000, 100) | {"gen_ai.system": "strands-agents"},
        "0.0045",
    ),
}


@pytest.mark.parametrize(("attributes", "cost"), EXACT.values(), ids=EXACT)
def test_a_span_costs_what_its_response_does(bill, attributes, cost):
    billed = bill([traces(span(attributes))])
    assert (billed.cost, billed.reasons, billed.totals["calls"]) == (exact(cost), [], 1)


DOUBTFUL = {
    "usage with no figure for the cache": gen_ai("gpt-5", 100_000, 2000),
    "span with no figure for cache writes": gen_ai(SONNET, 9000, 1, cache_read__input_tokens=10),
    "span with no figure for reasoning": gen_ai(FLASH, 100, 10),
    "span with no figure for audio": gen_ai("gpt-audio", 100, 10),
    "fee that the usage does not show: web search": gen_ai(SONNET, 100, 10)
    | {"gen_ai.tool.definitions": [{"name": "web_search"}]},
    "fee that the usage does not show: advisor": gen_ai(SONNET, 100, 10)
    | {"anthropic.beta": "advisor-tool-2026-03-01"},
    "span that does not say if fast mode was used": gen_ai(SONNET, 100, 10)
    | {"anthropic.beta": "fast-mode-2026-02-01"},
    "cache writes of no known lifetime": CLAUDES_COPY
    | {"input.value": {"system": [{"cache_control": {"ttl": "1h"}}]}},
    "endpoint that may be global or regional": gen_ai(SONNET, 100, 10)
    | {"gen_ai.provider.name": "gcp.vertex_ai"},
    "span whose input may leave out the cache": {
        "model": SONNET,
        "input_tokens": 900,
        "cache_read_tokens": 500,
    },
    "span with no figures for Gemini's own tools": gen_ai(FLASH, 100, 10, total_tokens=900)
    | {"gen_ai.tool.definitions": [{"url_context": {}}], "gen_ai.usage.cost": 0.002},
    "unread usage key: side_tokens": gen_ai(SONNET, 100, 10, side_tokens=5),
}


@pytest.mark.parametrize("reason", DOUBTFUL)
def test_what_a_span_leaves_out_makes_an_estimate(bill, reason):
    assert reason in bill([traces(span(DOUBTFUL[reason]))]).reasons


def test_a_writer_that_omits_only_zero_leaves_no_doubt_of_the_cache(bill):
    billed = bill([traces(span(gen_ai("gpt-5", 100_000, 2000)), scope="pydantic-ai")])
    assert (billed.cost, billed.reasons) == (exact("0.145"), [])


def test_a_users_own_search_tool_has_no_fee(bill):
    tools = {"gen_ai.tool.definitions": [{"name": "web_search", "parameters": {}}]}
    assert bill([traces(span(gen_ai(SONNET, 100, 10) | tools))]).reasons == []


def test_prices_in_what_a_tool_said_are_no_spend(bill):
    tool = {"openinference.span.kind": "TOOL", "output.value": {"price": 30, "usage": {"total": 9}}}
    billed = bill([traces(span(tool))], [traces(span(gen_ai(SONNET, 100, 10), "b"))])
    assert (billed.totals["calls"], billed.totals["unpriced_rows"], billed.reasons) == (1, 0, [])


def test_a_call_without_usage_is_unpriced(bill):
    assert bill([traces(span(vercel("openai.chat", "gpt-5")))]).totals["unpriced_rows"] == 1


def test_logfires_stream_is_one_call(bill):
    logfire = {"logfire.msg_template": "Chat", "request_data": {"model": SONNET}}
    opening = logfire | {"logfire.span_type": "span", "gen_ai.operation.name": "chat"}
    ending = logfire | {"logfire.span_type": "log"} | gen_ai(SONNET, 1000, 100)
    billed = bill([traces(span(opening), span(ending, "b", trace="u"))])
    assert (billed.totals["calls"], billed.cost) == (1, exact("0.0045"))


def test_a_hit_of_litellms_cache_is_free(bill):
    attributes = gen_ai(SONNET, 1000, 100) | {"litellm.cache_hit": True}
    assert bill([traces(span(attributes))]).totals["free_rows"] == 1


def test_attributes_may_be_nested(bill):
    llm = {"model_name": SONNET, "token_count": {"prompt": 1000, "completion": 100}}
    row = {"name": "chat", "context": {"span_id": "a"}, "attributes": {"llm": llm}}
    assert bill([row]).cost == exact("0.0045")


def test_a_trace_of_mlflow(bill):
    usage = json.dumps({"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100})
    attributes = {"mlflow.spanType": '"LLM"', "mlflow.llm.model": json.dumps(SONNET)}
    spans = [{"span_id": "a", "attributes": attributes | {"mlflow.chat.tokenUsage": usage}}]
    info = {"trace_metadata": {"mlflow.trace.tokenUsage": usage}}
    billed = bill([{"info": info, "data": {"spans": spans}}])
    assert (billed.cost, billed.reasons) == (exact("0.0045"), [])


COMPACTION = {"anthropic.usage.compaction.input_tokens": 150_000}
COMPACTION |= {"anthropic.usage.compaction.output_tokens": 3000}


def test_a_compaction_is_added(bill):
    billed = bill([traces(span(gen_ai(SONNET, 3000, 100, **NO_CACHE) | COMPACTION))])
    assert billed.cost == exact("0.5055")
    assert billed.reasons == ["compaction with no figure for the cache"]


@pytest.mark.parametrize("trace_of_client", ["t", "another"])
def test_the_spans_of_anthropics_client_and_api_count_once(bill, trace_of_client):
    usage = gen_ai(SONNET, 3000, 100, **NO_CACHE)
    request = usage | COMPACTION | {"gen_ai.response.id": "msg_" + "a" * 24}
    name = "anthropic.messages.create"
    compaction = {"gen_ai.usage.input_tokens": 150_000, "gen_ai.usage.output_tokens": 3000}
    of_api = traces(
        span(request, "api", "sdk", name, kind=2),
        span(usage, "step", "api", "anthropic.model_request"),
        span(compaction, "compaction", "api", "anthropic.compaction"),
    )
    billed = bill([of_api], [traces(span(request, "sdk", None, name, trace_of_client, kind=3))])
    assert (billed.totals["calls"], billed.cost) == (1, exact("0.5055"))


def test_a_search_by_anthropics_api_has_its_fee(bill):
    request = span(gen_ai(SONNET, 1000, 100), "api", None, "anthropic.messages.create")
    search = span({}, "search", "api", "anthropic.tool_use web_search")
    assert bill([traces(search, request)]).cost == exact("0.0145")
    assert bill([traces(request)], [traces(search)]).totals["unpriced_rows"] == 1
