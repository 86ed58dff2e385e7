"""One small log can be written in every shape. Each function here gives one call's record."""

import json
from collections.abc import Callable
from typing import NamedTuple

WHEN = "2026-11-10T12:00:00Z"
SECONDS = 1_794_312_000
MODEL = "gpt-4o"
CLAUDE = "claude-sonnet-4-5"
AT_BEDROCK = f"global.anthropic.{CLAUDE}-20250929-v1:0"
PROMPT_TOKENS = 1000


def question(number):
    return f"Name river {number}."


def messages(number):
    return [{"role": "user", "content": question(number)}]


def reply():
    return {"role": "assistant", "content": "Nile"}


def usage():
    return {"prompt_tokens": PROMPT_TOKENS, "completion_tokens": 1}


def claude_usage():
    return {"input_tokens": PROMPT_TOKENS, "output_tokens": 1}


def request(number):
    return {"model": MODEL, "messages": messages(number)}


def response():
    logprobs = {"content": [{"token": "Nile", "logprob": -0.5}]}
    choices = [{"message": reply(), "logprobs": logprobs}]
    return {"model": MODEL, "choices": choices, "usage": usage()}


def claude_response():
    content = [{"type": "text", "text": "Nile"}]
    return {"type": "message", "model": CLAUDE, "content": content, "usage": claude_usage()}


def plain(number, failed):
    record = {"call": number, "request": request(number), "status": 500 if failed else 200}
    return record if failed else record | {"response": response()}


def openai_batch(number, failed):
    answer = {"status_code": 400, "body": {}} if failed else {"body": response()}
    return {"custom_id": str(number), "body": request(number), "response": answer}


def litellm(number, failed):
    record = {
        "id": str(number),
        "call_type": "acompletion",
        "model": MODEL,
        "startTime": SECONDS,
        "response_cost": 0,
        "messages": messages(number),
    }
    return record | ({"status": "failure"} if failed else {"response": response()})


def litellm_spend_logs(number, failed):
    record = litellm(number, failed)
    record["request_id"] = record.pop("id")
    record["spend"] = record.pop("response_cost")
    return record | {"metadata": {}}


def langfuse(number, failed):
    record = {"id": str(number), "type": "GENERATION", "model": MODEL, "startTime": WHEN}
    record["input"] = messages(number)
    if failed:
        return record | {"level": "ERROR", "usageDetails": {}}
    return record | {"output": response(), "usageDetails": {"input": PROMPT_TOKENS, "output": 1}}


def langsmith(number, failed):
    record = {"id": str(number), "trace_id": str(number), "run_type": "llm", "start_time": WHEN}
    record["inputs"] = request(number)
    return record | ({"error": "timeout"} if failed else {"outputs": response(), **usage()})


def helicone(number, failed):
    record = {"request_id": str(number), "request_created_at": WHEN}
    record["request_body"] = request(number)
    return record | ({"response_status": 429} if failed else {"response_body": response()})


def bedrock_logs(number, failed):
    record = {
        "schemaType": "ModelInvocationLog",
        "timestamp": WHEN,
        "requestId": str(number),
        "modelId": AT_BEDROCK,
        "input": {"inputBodyJson": {"messages": messages(number)}},
    }
    if failed:
        return record | {"errorCode": "ThrottlingException"}
    return record | {"output": {"outputBodyJson": claude_response()}}


def opentelemetry(number, failed):
    def parts(role, text):
        return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])

    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": MODEL,
        "gen_ai.input.messages": parts("user", question(number)),
    }
    if failed:
        attributes["error.type"] = "timeout"
    else:
        attributes["gen_ai.output.messages"] = parts("assistant", "Nile")
        attributes["gen_ai.usage.input_tokens"] = PROMPT_TOKENS
        attributes["gen_ai.usage.output_tokens"] = 1
    ids = {"traceId": str(number), "spanId": str(number)}
    return ids | {"name": "chat", "start_time": WHEN, "attributes": attributes}


def anthropic_batch(number, failed):
    result = {"type": "errored"} if failed else {"type": "succeeded", "message": claude_response()}
    params = {"model": CLAUDE, "messages": messages(number)}
    return {"custom_id": str(number), "params": params, "result": result}


def bedrock_batch(number, failed):
    record = {"modelInput": {"messages": messages(number)}}
    if failed:
        return record | {"error": {"errorCode": 400}}
    return record | {"modelOutput": claude_response() | {"model": f"{CLAUDE}-20250929"}}


def gemini_batch(number, failed):
    asked = {"contents": [{"role": "user", "parts": [{"text": question(number)}]}]}
    record = {"key": str(number), "model": "gemini-2.5-flash", "request": asked}
    if failed:
        return record | {"error": {"code": 400}}
    candidates = [{"content": {"role": "model", "parts": [{"text": "Nile"}]}}]
    counts = {"promptTokenCount": PROMPT_TOKENS, "candidatesTokenCount": 1}
    return record | {"response": {"candidates": candidates, "usageMetadata": counts}}


def conversation(number, failed):
    record = {"model": MODEL, "messages": messages(number)}
    if failed:
        return record | {"error": "timeout"}
    return record | {"messages": [*messages(number), reply()]}


def alpaca(number, _):
    return {"model": MODEL, "instruction": question(number), "output": "Nile"}


def question_answer(number, _):
    return {"model": MODEL, "question": question(number), "answer": "Nile"}


def gemini_contents(number, _):
    asked = {"role": "user", "parts": [{"text": question(number)}]}
    return {"model": MODEL, "contents": [asked, {"role": "model", "parts": [{"text": "Nile"}]}]}


def prompt_completion(number, _):
    return {"model": MODEL, "prompt": question(number), "completion": "Nile"}


def preference(number, _):
    return {"model": MODEL, "prompt": question(number), "chosen": "Nile", "rejected": "Sahara"}


def claude_code(number, _):
    message = claude_response() | {"id": f"msg_{number}", "role": "assistant"}
    return {"sessionId": "s", "type": "assistant", "timestamp": WHEN, "message": message}


def codex_session():
    return [
        {"timestamp": WHEN, "type": "session_meta", "payload": {"id": "s", "history_base": "r"}},
        {"timestamp": WHEN, "type": "turn_context", "payload": {"model": MODEL}},
    ]


def codex(number, _):
    so_far = {"input_tokens": number * PROMPT_TOKENS, "output_tokens": number}
    info = {"total_token_usage": so_far, "last_token_usage": claude_usage()}
    payload = {"type": "token_count", "info": info}
    return {"timestamp": WHEN, "type": "event_msg", "payload": payload}


def codex_exec_thread():
    return [{"type": "thread.started", "thread_id": "s"}]


def codex_exec(number, _):
    so_far = {"input_tokens": number * PROMPT_TOKENS, "cached_input_tokens": 0, "output_tokens": 0}
    return {"type": "turn.completed", "usage": so_far}


def langchain(_number, _):
    about = {"model_name": MODEL}
    return {"type": "ai", "response_metadata": about, "usage_metadata": claude_usage()}


def realtime_event(number, _):
    done = {"type": "response.done", "response": {"usage": claude_usage()}}
    return {"event_id": str(number), "model": "gpt-realtime", **done}


def stream_event(number, _):
    """Return a stream that has a single event."""
    chunk = {"id": str(number), "model": MODEL, "choices": [{"delta": {}, "finish_reason": "stop"}]}
    return {"chunk": chunk | {"usage": claude_usage()}}


def anthropic_usage(number, _):
    result = {"model": CLAUDE, "uncached_input_tokens": PROMPT_TOKENS, "output_tokens": 1}
    return {"data": [{"starting_at": f"2026-11-0{number}T00:00:00Z", "results": [result]}]}


def anthropic_usage_table(number, _):
    labels = {"model_version": CLAUDE, "usage_type": "standard"}
    day = f"2026-11-0{number}"
    return {"usage_date_utc": day, **labels, "usage_input_tokens_no_cache": PROMPT_TOKENS}


def openai_usage(number, _):
    result = {"object": "organization.usage.completions.result", "model": MODEL, **claude_usage()}
    return {"data": [{"start_time": SECONDS + number, "results": [result]}]}


def openai_usage_table(number, _):
    times = {"start_time": SECONDS + number, "end_time": SECONDS + number + 1}
    return times | {"start_time_iso": WHEN, "end_time_iso": WHEN, "model": MODEL, **claude_usage()}


class Shape(NamedTuple):
    record: Callable[[int, bool], dict]
    # The tests write five rows that log three calls. A shape with no ids cannot show the repeats,
    # and a running total is one call.
    distinct_calls: int = 3
    has_failures: bool = True
    has_text: bool = True  # of prompts and replies
    has_logprobs: bool = False
    options: dict = {}  # noqa: RUF012
    heading: Callable[[], list[dict]] = list  # the records that start each file


def _dataset(record):
    return Shape(record, distinct_calls=5, has_failures=False)


def _usage_only(record, **more):
    return Shape(record, has_failures=False, has_text=False, **more)


SHAPES = {
    "openai-chat": Shape(plain, has_logprobs=True, options={"map": "id=call"}),
    "openai-batch": Shape(openai_batch, distinct_calls=5, has_logprobs=True),
    "litellm": Shape(litellm, has_logprobs=True),
    "litellm-spendlogs": Shape(litellm_spend_logs, has_logprobs=True),
    "langfuse": Shape(langfuse, has_logprobs=True),
    "langsmith": Shape(langsmith, has_logprobs=True),
    "helicone": Shape(helicone, has_logprobs=True),
    "bedrock-logs": Shape(bedrock_logs),
    "opentelemetry": Shape(opentelemetry),
    "anthropic-batch": Shape(anthropic_batch, distinct_calls=5),
    "bedrock-batch": Shape(bedrock_batch, distinct_calls=5),
    "gemini-batch": Shape(gemini_batch, distinct_calls=5),
    "conversation": Shape(conversation, distinct_calls=5),
    "alpaca": _dataset(alpaca),
    "prompt-completion": _dataset(prompt_completion),
    "question-answer": _dataset(question_answer),
    "gemini-contents": _dataset(gemini_contents),
    "preference": _dataset(preference),
    "claude-code": _usage_only(claude_code),
    "codex": _usage_only(codex, heading=codex_session),
    "codex-exec": _usage_only(codex_exec, distinct_calls=1, heading=codex_exec_thread),
    "langchain": _usage_only(langchain, distinct_calls=5),
    "openai-realtime-events": _usage_only(realtime_event, distinct_calls=5),
    "stream-events": _usage_only(stream_event, distinct_calls=5),
    "anthropic-usage": _usage_only(anthropic_usage),
    "anthropic-usage-table": _usage_only(anthropic_usage_table, distinct_calls=5),
    "openai-usage": _usage_only(openai_usage),
    "openai-usage-table": _usage_only(openai_usage_table, distinct_calls=5),
}
