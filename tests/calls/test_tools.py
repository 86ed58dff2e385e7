"""Each call in a logging tool's export, a Batch file or a usage report is charged once."""

import json

import pytest

import tokmill
from tests.calls.logs import (
    ASKED,
    WHEN,
    chat_response,
    claude_response,
    claude_usage,
    exact,
    openai_usage,
    write,
)
from tests.calls.test_apis import STREAMS

# Most records here log the same call: 200 fresh, 800 cached and 100 output tokens on Sonnet 4.5.
SONNET = "claude-sonnet-4-5-20250929"
COST = 0.00234
ANTHROPIC_USAGE = claude_usage(200, cache_read_input_tokens=800)
OPENAI_USAGE = openai_usage(prompt_tokens_details={"cached_tokens": 800})
LANGCHAIN_USAGE = claude_usage(input_token_details={"cache_read": 800})


def claude_line(written=100, **more):
    message = claude_response(
        ANTHROPIC_USAGE | {"output_tokens": written}, SONNET, id="msg_1", role="assistant"
    )
    return {"sessionId": "s", "type": "assistant", "timestamp": WHEN, "message": message, **more}


def otlp_attribute(key, value):
    kind = "intValue" if type(value) is int else "stringValue"
    return {"key": key, "value": {kind: str(value)}}


def span(span_id, parent, operation="chat", **attributes):
    attributes |= {"operation.name": operation, "request.model": SONNET, "usage.input_tokens": 1000}
    attributes |= {"usage.cache_read.input_tokens": 800, "usage.output_tokens": 100}
    pairs = [otlp_attribute(f"gen_ai.{key}", value) for key, value in attributes.items()]
    ids = {"traceId": "t", "spanId": span_id, "parentSpanId": parent}
    return ids | {
        "name": operation,
        "startTimeUnixNano": "1794312000000000000",
        "attributes": pairs,
    }


def otlp(*spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": list(spans)}]}]}


def langsmith_run(run_id, kind, parent=None, **more):
    ids = {"id": run_id, "trace_id": "root", "parent_run_id": parent, "start_time": WHEN}
    counts = openai_usage(total_tokens=1100, prompt_token_details={"cache_read": 800})
    fields = {"run_type": kind, "extra": {"metadata": {"ls_model_name": SONNET}}}
    return ids | counts | fields | more


LITELLM = {
    "call_type": "acompletion",
    "model": SONNET,
    "custom_llm_provider": "anthropic",
    "startTime": 1794312000.5,
}
LITELLM |= openai_usage(metadata={"usage_object": OPENAI_USAGE})
LANGFUSE = {"id": "a", "type": "GENERATION", "model": SONNET, "startTime": WHEN}
LANGFUSE_USAGE = {"input": 200, "input_cache_read": 800, "output": 60, "output_reasoning": 40}
# An older client left the details inside the input.
OLD_LANGFUSE_USAGE = {"input": 1000, "input_cached_tokens": 800, "output": 100, "total": 1100}
HELICONE = {
    "request_id": "a",
    "request_created_at": WHEN,
    "response_model": SONNET,
    "response_status": 200,
}
HELICONE |= openai_usage(200, prompt_cache_read_tokens=800)
BEDROCK = {
    "schemaType": "ModelInvocationLog",
    "timestamp": WHEN,
    "requestId": "a",
    "output": {"outputTokenCount": 100},
}
BEDROCK |= {
    "modelId": f"global.anthropic.{SONNET}-v1:0",
    "input": {"inputTokenCount": 200, "cacheReadInputTokenCount": 800},
}
REPORT_RESULT = {"model": SONNET, "service_tier": "standard", "uncached_input_tokens": 200}
REPORT_RESULT |= {"cache_read_input_tokens": 800, "output_tokens": 100}
EXPORTS = [
    ("claude-code", claude_line()),
    (
        "claude-code",
        {
            "sessionId": "s",
            "uuid": "u",
            "type": "progress",
            "timestamp": WHEN,
            "data": {"message": claude_line()},
        },
    ),
    ("litellm", LITELLM | {"id": "a", "response_cost": COST}),
    (
        "litellm-spendlogs",
        LITELLM | {"request_id": "b", "spend": COST, "metadata": json.dumps(LITELLM["metadata"])},
    ),
    ("opentelemetry", otlp(span("a", "p"))),
    ("opentelemetry", span("a", "p")),
    ("langfuse", LANGFUSE | {"usageDetails": LANGFUSE_USAGE}),
    ("langfuse", {"data": [LANGFUSE | {"usageDetails": OLD_LANGFUSE_USAGE}]}),
    ("langsmith", langsmith_run("a", "llm")),
    ("helicone", HELICONE),
    ("helicone", {"data": [HELICONE]}),
    ("bedrock-logs", BEDROCK),
    ("bedrock-logs", {"logStreamName": "s", "message": json.dumps(BEDROCK)}),
    ("anthropic-usage", {"data": [{"starting_at": WHEN, "results": [REPORT_RESULT]}]}),
]


@pytest.mark.parametrize(("shape", "record"), EXPORTS)
def test_an_export_is_recognised_and_charged_once_across_files(bill, shape, record):
    billed = bill([record], [record], group_by="_time:day")
    assert (float(billed.cost), billed.shapes, billed.reasons) == (COST, [shape], [])
    assert billed.rows["_status"] == ["duplicate", "ok"]
    assert (billed.totals["logged_prompt_tokens"], billed.totals["cached_tokens"]) == (1000, 800)
    assert [group["key"]["_time:day"] for group in billed.summary["groups"]] == [WHEN[:10]]


def test_all_shapes_in_one_file_with_an_apis_own_repeated_ids(bill):
    records = [*dict(EXPORTS).values(), *[chat_response(id="mock")] * 2]
    billed = bill(records)
    assert billed.costs == [COST] * (len(records) - 2) + [0.0035] * 2


def test_the_longest_line_of_a_claude_code_message_counts(bill):
    made_up = claude_line() | {
        "message": {"role": "assistant", "model": "<synthetic>", "usage": ANTHROPIC_USAGE}
    }
    billed = bill(
        [claude_line(2), claude_line(), made_up],
        [claude_line(7)],
        [{"type": "summary", "leafUuid": "u"}],
    )
    assert (float(billed.cost), billed.totals["calls"], billed.summary["null_rows"]) == (COST, 1, 2)


def test_the_sums_of_a_claude_run_count_only_without_its_messages(bill):
    sums = {
        "inputTokens": 200,
        "cacheReadInputTokens": 800,
        "outputTokens": 100,
        "contextWindow": 9,
    }
    result = {
        "type": "result",
        "session_id": "s",
        "usage": ANTHROPIC_USAGE,
        "modelUsage": {SONNET: sums},
    }
    assert bill([result]).cost == bill([claude_line(), result]).cost == bill([claude_line()]).cost


def codex(kind, second, **payload):
    return {"timestamp": f"2026-11-10T12:00:{second:02}Z", "type": kind, "payload": payload}


def token_count(second, calls):
    """Return Codex's event with the running totals after that many calls."""
    totals = claude_usage(1000 * calls, 100 * calls, cached_input_tokens=0)
    return codex("event_msg", second, type="token_count", info={"total_token_usage": totals})


def test_codex_counters_forks_and_models_across_batches(bill, small_shards):
    session = [codex("session_meta", 0, id="a"), codex("turn_context", 0, model="gpt-4o")]
    session += [token_count(n, 1 + n // 2) for n in range(20)]
    session += [
        codex("turn_context", 21, model="gpt-4o-mini"),
        token_count(22, 10),
        token_count(23, 11),
    ]
    assert float(bill(session).cost) == 0.03521
    last_call = bill(session, since="2026-11-10T12:00:23Z", time_column="timestamp")
    assert float(last_call.cost) == 0.00021
    replayed = [line | {"timestamp": "2026-11-11T00:00:00Z"} for line in session]
    fork = [codex("session_meta", 30, id="b", forked_from_id="a"), *replayed, token_count(40, 12)]
    other = [codex("session_meta", 50, id="c"), session[1], token_count(51, 1)]
    billed = bill(session, fork, other)
    assert float(billed.cost) == 0.03892
    assert [day["day"] for day in billed.summary["days"]] == [WHEN[:10]] * 2


def test_a_parent_span_counts_only_without_its_children(bill):
    agent = span("top", "", "invoke_agent")
    calls = [span(span_id, "unseen") for span_id in "ab"]
    billed = bill([otlp(agent)], [otlp(*calls, span("c", "a"))])
    assert (billed.totals["calls"], billed.rows["call"][2:], billed.summary["rows"]) == (
        2,
        [1, 2],
        2,
    )
    assert bill([otlp(agent)]).costs == [COST]


def test_a_langsmith_root_counts_only_without_its_runs(bill):
    root = langsmith_run("root", "chain", total_cost=0.5)
    assert (
        float(
            bill(
                [root, langsmith_run("step", "chain", "root")], [langsmith_run("a", "llm", "step")]
            ).cost
        )
        == COST
    )
    alone = bill([root])
    assert (alone.costs, alone.reasons) == ([0.5], ["cost as the log works it out"])


def test_langchains_messages_are_counted(bill):
    def dumped(**fields):
        return {"lc": 1, "type": "constructor", "kwargs": fields}

    reply = dumped(
        type="ai",
        content="Nile",
        usage_metadata=LANGCHAIN_USAGE,
        response_metadata={"model_name": SONNET},
    )
    assert bill([reply]).costs == bill([reply["kwargs"]]).costs == [COST]
    inputs = {"messages": [[dumped(type="human", content=ASKED[0]["content"])]]}
    traced = langsmith_run(
        "a", "llm", inputs=inputs, extra={"metadata": {"ls_model_name": "gpt-4o"}}
    )
    assert bill([traced]).rows["prompt_tokens"] == [11]


@pytest.mark.parametrize(
    "record",
    [
        LITELLM | {"response_cost": 0, "cache_hit": True},
        LITELLM | {"request_id": "a", "spend": 0, "cache_hit": "None", "status": "failure"},
        HELICONE | {"cache_reference_id": "b"},
        HELICONE | {"response_status": 429},
        LANGFUSE | {"usageDetails": {}, "level": "ERROR"},
        BEDROCK | {"errorCode": "ThrottlingException"},
        {"custom_id": "1", "result": {"type": "expired"}},
        {"custom_id": "1", "response": {"status_code": 400, "body": {}}},
    ],
)
def test_failures_and_a_gateways_cache_hits_are_free(bill, record):
    billed = bill([record])
    assert (billed.rows["cost_basis"], billed.totals["logged_prompt_tokens"]) == (["free"], 0)


def test_a_tools_cost_is_used_only_where_there_is_no_price(bill):
    rows = [
        LITELLM | {"response_cost": 1},
        *(LITELLM | {"response_cost": c, "model": "house"} for c in (1, 0)),
    ]
    billed = bill(rows)
    assert (billed.costs, billed.rows["estimated"]) == ([COST, 1, None], [False, True, False])
    (differing,) = billed.summary["cost_differences"]
    assert differing["model"] == SONNET
    assert differing["logged_cost_usd"] == 1
    assert float(differing["table_cost_usd"]) == COST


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


def test_a_sum_has_the_long_context_rate_only_if_it_says_so(bill):
    day = REPORT_RESULT | {
        "uncached_input_tokens": 40_000_000,
        "cache_read_input_tokens": 0,
        "output_tokens": 0,
    }
    results = [day, day | {"context_window": "200k-1M"}]
    billed = bill([{"data": [{"starting_at": WHEN, "results": results}]}])
    assert (billed.costs, billed.rows["over_context"]) == ([120, 240], [None, None])
    row = {"model": SONNET, "input_tokens": 40_000_000}
    billed = bill(
        [row, row | {"requests": 900, "input_tokens": 300_000}, row | {"input_tokens": 300_000}]
    )
    assert (billed.costs, billed.rows["estimated"]) == ([120, 0.9, 1.8], [True, False, False])


def test_openais_reports(bill):
    result = {
        "object": "organization.usage.completions.result",
        "model": "gpt-realtime",
        "batch": False,
    }
    result |= {
        "input_tokens": 3 * 10**9,
        "input_cached_tokens": 10**9,
        "input_cached_audio_tokens": 10**9,
    }
    result |= {"input_audio_tokens": 10**9, "input_text_tokens": 10**9, "num_model_requests": 9}
    billed = bill(
        [{"data": [{"start_time": 1794268800, "results": [result, {"amount": {"value": 0.5}}]}]}]
    )
    assert (billed.costs, billed.reasons) == ([36_400, 0.5], [])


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


def flat_span(span_id, parent=None, **attributes):
    return {
        "name": "s",
        "trace_id": "t",
        "span_id": span_id,
        "parent_id": parent,
        "attributes": attributes,
    }


def test_two_spans_of_one_response_count_once(bill):
    named = {"response.id": "msg_" + "a" * 24}
    counts = {"llm.token_count.prompt": 1000, "llm.token_count.completion": 100}
    output = {"llm.model_name": SONNET, "output.value": json.dumps({"id": named["response.id"]})}
    billed = bill([otlp(span("a", None, **named))], [flat_span("b", **counts | output)])
    assert billed.cost == exact(COST)
    numbered = [span(span_id, None, **{"response.id": "chatcmpl-1"}) for span_id in "ab"]
    assert bill([otlp(*numbered)]).totals["calls"] == 2


def test_the_spans_of_vercels_sdk(bill):
    usage = {"ai.usage.inputTokens": 1000, "ai.usage.cachedInputTokens": 800}
    usage |= {"ai.usage.outputTokens": 100, "ai.model.id": SONNET}
    usage |= {"ai.model.provider": "anthropic.messages"}
    whole = flat_span("a", **usage, **{"ai.operationId": "ai.generateText"})
    billed = bill([whole, flat_span("b", "a", **usage, **{"gen_ai.usage.input_tokens": 1000})])
    assert (billed.costs, billed.reasons) == ([None, COST], [])


def test_the_exports_of_jaeger_and_tempo(bill):
    otlp_span = span("a", None)
    tags = []
    for attribute in otlp_span["attributes"]:
        (value,) = attribute["value"].values()
        tags.append({"key": attribute["key"], "value": value})
    jaeger = {"traceID": "t", "spanID": "b", "startTime": 1794312000000000, "tags": tags}
    tempo = {"batches": [{"resource": {"attributes": []}, "scopeSpans": [{"spans": [otlp_span]}]}]}
    billed = bill([{"data": [{"traceID": "t", "spans": [jaeger]}]}], [tempo])
    assert (billed.costs, [day["day"] for day in billed.summary["days"]]) == (
        [COST] * 2,
        [WHEN[:10]],
    )


def test_langfuses_wrappers_are_no_calls(bill):
    usage = {"usageDetails": {"input": 200, "input_cached_tokens": 800, "output": 100}}
    chain = [
        LANGFUSE | {"id": "a", "usageDetails": {}},
        LANGFUSE | {"id": "b", "parentObservationId": "a", "usageDetails": {}},
        LANGFUSE | {"id": "c", "parentObservationId": "b"} | usage,
        LANGFUSE | {"id": "d", "parentObservationId": "c"} | usage,
    ]
    assert bill(chain).costs == [None, None, None, COST]


def test_codex_has_cache_writes_inside_its_input(bill):
    usage = {"input_tokens": 1000, "cached_input_tokens": 800, "cache_write_input_tokens": 100}
    events = [
        codex("event_msg", 1, type="token_count", info={"last_token_usage": usage}),
        codex("event_msg", 2, type="token_count", **usage),
    ]
    assert bill(events, model="gpt-5").rows["logged_prompt_tokens"] == [1000, 1000]
    with pytest.raises(tokmill.DataError, match="no token usage"):
        bill([codex("event_msg", 1, type="token_count", info={"prompt": 5})])


def test_codex_exec_prints_the_sums_of_its_thread(bill):
    def turn(calls):
        usage = {"input_tokens": 1000 * calls, "cached_input_tokens": 0, "output_tokens": 0}
        return [
            {"type": "thread.started", "thread_id": "s"},
            {"type": "turn.completed", "usage": usage},
        ]

    billed = bill(turn(3), turn(1), model="gpt-5")
    assert (billed.totals["logged_prompt_tokens"], billed.shapes) == (3000, ["codex-exec"])
    session = [codex("session_meta", 0, id="s"), token_count(1, 1)]
    assert bill(turn(1), session, model="gpt-5").shapes == ["codex"]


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


def test_a_span_of_an_unknown_operation_is_a_call(bill):
    assert bill([otlp(span("a", None), span("b", None, "text_generation"))]).costs == [COST] * 2


def test_a_report_with_its_numbers_as_text(bill):
    result = REPORT_RESULT | {"uncached_input_tokens": "200", "cache_read_input_tokens": "800"}
    result |= {"output_tokens": "100"}
    assert bill([{"starting_at": WHEN, "results": [result]}]).costs == [COST]


BUCKET = "1794268800,1794355200,2026-11-10T00:00:00,2026-11-11T00:00:00"
OPENAI_TABLE = "start_time,end_time,start_time_iso,end_time_iso,model"
CONSOLE = "usage_date_utc,model_version,usage_type,context_window"


@pytest.mark.parametrize(
    ("lines", "costs", "estimates"),
    [
        (
            [
                f"{OPENAI_TABLE},batch,api_source,input_tokens,input_cached_tokens,output_tokens",
                f"{BUCKET},gpt-4o,False,a,1000.0,800.0,100.0",
                f"{BUCKET},gpt-4o,False,b,1000.0,800.0,100.0",
                f"{BUCKET},gpt-4o,TRUE,a,1000.0,0.0,100.0",
                f"{BUCKET},,,,,,",
            ],
            [0.0025, 0.0025, 0.00175, None],
            0,
        ),
        ([f"{OPENAI_TABLE},amount_value,amount_currency", f"{BUCKET},,1.25,usd"], [1.25], 0),
        ([f"{OPENAI_TABLE},input_tokens,new_tokens", f"{BUCKET},gpt-4o,1000,5"], [0.0025], 1),
        (
            [
                f"{CONSOLE},usage_input_tokens_no_cache,usage_input_tokens_cache_write_1h",
                f"2026-11-10,{SONNET},standard,≤ 200k,1000000,1000",
                f"2026-11-10,{SONNET},batch,≤ 200k,1000000,0",
                f"2026-11-10,{SONNET},standard,200k - 1M,1000000,0",
            ],
            [3.006, 1.5, 6],
            0,
        ),
        ([f"{CONSOLE},cost_usd", "2026-11-10,Claude Opus 4.6,message,≤ 200k,1.50"], [1.5], 0),
    ],
)
def test_the_tables_that_dashboards_export(tmp_path, lines, costs, estimates):
    (tmp_path / "a.csv").write_text("\n".join(lines), "utf-8")
    billed = tokmill.chat(tmp_path / "a.csv")
    assert [cost and float(cost) for cost in billed.rows["cost_usd"].to_pylist()] == costs
    assert billed.summary["days"][0]["day"] == WHEN[:10]
    assert billed.summary["totals"]["estimated"] == estimates


def test_batch_results_as_json_text(bill):
    result = {"type": "succeeded", "message": claude_response()}
    gemini = {"modelVersion": "gemini-2.5-flash", "usageMetadata": {"promptTokenCount": 1000}}
    rows = [
        {"custom_id": "a", "result": json.dumps(result)},
        {"key": "a", "response": json.dumps(gemini)},
    ]
    assert bill([*rows, rows[1] | {"timestamp": WHEN}]).costs == [0.00225, 0.00015, 0.0003]
