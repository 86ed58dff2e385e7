"""This module makes up the inputs of the `chat` suite. Their text comes from recorded requests."""

import json
import random
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

JsonObject = dict[str, Any]

USAGE_ROWS = 1_000_000
CONVERSATIONS = 100_000
_AGENT_LOG_BYTES = 200_000_000
_MODELS = ("gpt-4o", "gpt-5", "gpt-4.1-mini", "claude-sonnet-4-5", "gemini-2.5-flash")
_FIRST_CALL_UNIX_TIME = 1794312000


def write_usage_log(path: Path) -> None:
    """Write a call for each second, with only its time, model and usage."""
    rng = random.Random(0)
    with path.open("w") as file:
        for number in range(USAGE_ROWS):
            prompt_tokens = rng.randrange(100, 50_000)
            reply_tokens = rng.randrange(2000)
            model = rng.choice(_MODELS)
            cached_tokens = rng.randrange(prompt_tokens)
            usage = _usage(model, prompt_tokens, cached_tokens, reply_tokens)
            utc = time.gmtime(_FIRST_CALL_UNIX_TIME + number)
            timestamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", utc)
            print(json.dumps({"timestamp": timestamp, "model": model, "usage": usage}), file=file)


def _usage(model: str, prompt_tokens: int, cached_tokens: int, reply_tokens: int) -> JsonObject:
    if model.startswith("claude"):
        return {
            "input_tokens": prompt_tokens - cached_tokens,
            "cache_read_input_tokens": cached_tokens,
            "output_tokens": reply_tokens,
            "service_tier": "standard",
        }
    return {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": reply_tokens,
        "total_tokens": prompt_tokens + reply_tokens,
        "prompt_tokens_details": {"cached_tokens": cached_tokens},
    }


def write_agent_log(recordings: list[JsonObject], path: Path) -> None:
    rng = random.Random(0)
    lines = _recorded_lines(recordings)
    tools = _recorded_tools(recordings)
    with path.open("w") as file:
        while file.tell() < _AGENT_LOG_BYTES:
            for row in _agent_session(rng, lines, tools):
                print(json.dumps(row), file=file)


def _agent_session(
    rng: random.Random, lines: list[str], tools: list[JsonObject]
) -> Iterator[JsonObject]:
    """Yield up to 40 calls. Each repeats the last request, and adds a tool call and its result."""
    messages: list[JsonObject] = [
        {"role": "system", "content": _text(rng, lines, line_limit=80)},
        {"role": "user", "content": _text(rng, lines, line_limit=8)},
    ]
    session_tools = rng.sample(tools, 10)
    for step in range(rng.randrange(5, 40)):
        request = {"model": "gpt-4.1", "tools": session_tools, "messages": list(messages)}
        usage = {"prompt_tokens": 1000 * (step + 1), "completion_tokens": 50}
        yield {"request": request, "usage": usage}

        query = _text(rng, lines, line_limit=3)
        function = {"name": "search", "arguments": json.dumps({"query": query})}
        call = {"id": f"call_{rng.random()}", "type": "function", "function": function}
        result = _text(rng, lines, line_limit=60)
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})


def write_conversations(recordings: list[JsonObject], path: Path) -> None:
    """Write plain conversations. Each message is a few random lines, so no two are alike."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    rng = random.Random(0)
    lines = _recorded_lines(recordings)
    conversations = []
    for _ in range(CONVERSATIONS):
        earlier_exchanges = ["user", "assistant"] * rng.randrange(3)
        roles = ["system", *earlier_exchanges, "user"]
        messages = [{"role": role, "content": _text(rng, lines, line_limit=5)} for role in roles]
        conversations.append(messages)
    pq.write_table(pa.table({"messages": conversations}), path, row_group_size=20_000)


def _text(rng: random.Random, lines: list[str], line_limit: int) -> str:
    """Join some of the lines: at least one, and fewer than the limit."""
    return "\n".join(rng.choices(lines, k=rng.randrange(1, line_limit)))


def _recorded_lines(recordings: list[JsonObject]) -> list[str]:
    """Return the distinct lines of the recorded messages, but no empty or very long ones."""
    lines = set()
    for row in recordings:
        for message in row["request"].get("messages", ()):
            content = message.get("content")
            if isinstance(content, str):
                lines.update(content.split("\n"))
    return sorted(line for line in lines if 0 < len(line) < 400)


def _recorded_tools(recordings: list[JsonObject]) -> list[JsonObject]:
    """Return the recorded function tools, one of each name."""
    tools_by_name = {}
    for row in recordings:
        if row["kind"] != "tools":
            continue
        for tool in row["request"].get("tools", ()):
            if "function" in tool:
                tools_by_name[tool["function"]["name"]] = tool
    return list(tools_by_name.values())
