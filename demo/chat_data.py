"""This module makes up request logs and conversations for `tokmill chat`."""

import datetime as dt
import json
import random
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from demo import live_data

JsonObject = dict[str, Any]


class _Team(NamedTuple):
    system_text: str
    models: list[str]
    weight: int  # how often it calls, relative to the other teams


_START = dt.datetime(2026, 3, 2, tzinfo=dt.UTC)
_DAYS = 14
_SECONDS_PER_DAY = 24 * 60 * 60
_REQUESTS = 600
_CONVERSATIONS = 400
# OpenAI caches only long prompts, and only in whole blocks.
_CACHE_THRESHOLD_TOKENS = 1024
_CACHE_BLOCK_TOKENS = 128

_TEAMS = {
    "support": _Team(
        system_text="You answer customers of a bicycle shop. Be brief.",
        models=["gpt-4o-mini", "gpt-4o"],
        weight=5,
    ),
    "search": _Team(
        system_text="Answer from the passages only, and cite them.",
        models=["gpt-4.1-mini", "gpt-5-mini"],
        weight=3,
    ),
    "research": _Team(
        system_text="You are a careful analyst.",
        models=["gpt-5", "o3", "claude-sonnet-4-5"],
        weight=2,
    ),
}
_QUESTIONS = [
    "Where is order {n}? It was due on Tuesday.",
    "Can I swap the frame of order {n} for a larger one?",
    "Summarise what changed in the returns policy, in {n} words or fewer.",
    "Quel est le délai de livraison pour la commande {n} ?",
    "Why did sales of spare tubes rise by {n} units last month?",
]
_SENTENCES = [
    "The parcel left the warehouse on Monday and is with the carrier.",
    "Unused parts can be returned within thirty days.",
    "A larger frame costs the same, but takes a week longer to build.",
    "Wet weather brings more punctures, and with them more orders for tubes.",
    "La livraison prend de trois à cinq jours ouvrés.",
    "Stock is counted each night, so the figure may be a day old.",
]
_FIND_ORDER_TOOL = {
    "type": "function",
    "function": {
        "name": "find_order",
        "description": "Look up an order by its number",
        "parameters": {
            "type": "object",
            "properties": {"number": {"type": "integer", "description": "As on the receipt"}},
            "required": ["number"],
        },
    },
}


def write(folder: Path) -> None:
    """Write `requests.jsonl`, `conversations.parquet`, `gateway.csv` and the folder `live`."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = random.Random(5)
    _write_request_log(rng, folder / "requests.jsonl")
    _write_conversations(rng, folder / "conversations.parquet")
    _write_daily_totals(rng, folder / "gateway.csv")
    live_data.write(folder / "live")


def _write_request_log(rng: random.Random, path: Path) -> None:
    seconds = sorted(rng.randrange(_DAYS * _SECONDS_PER_DAY) for _ in range(_REQUESTS))
    lines = []
    for second in seconds:
        row = _logged_call(rng, _START + dt.timedelta(seconds=second))
        lines.append(json.dumps(row, ensure_ascii=False) + "\n")
    path.write_text("".join(lines), "utf-8")


def _write_conversations(rng: random.Random, path: Path) -> None:
    teams = rng.choices(list(_TEAMS), k=_CONVERSATIONS)
    conversations = [[*_prompt_messages(rng, team), _reply(rng)] for team in teams]
    pq.write_table(pa.table({"team": teams, "messages": conversations}), path)


def _write_daily_totals(rng: random.Random, path: Path) -> None:
    """Write usage under column names that tokmill does not know, for the examples of `--map`."""
    lines = ["day,engine,sent,received\n"]
    for number in range(_DAYS):
        day = _START + dt.timedelta(days=number)
        sent = rng.randrange(100_000)
        received = rng.randrange(10_000)
        lines.append(f"{day:%Y-%m-%d},gpt-4o,{sent},{received}\n")
    path.write_text("".join(lines))


def _skewed_size(rng: random.Random, typical: int) -> int:
    """Draw a size of at least 1, which is now and then several times the typical one."""
    return 1 + int(typical * rng.lognormvariate(0, 0.8))


def _prose(rng: random.Random, typical_sentences: int) -> str:
    sentences = _skewed_size(rng, typical_sentences)
    return " ".join(rng.choices(_SENTENCES, k=sentences))


def _reply(rng: random.Random) -> JsonObject:
    return {"role": "assistant", "content": _prose(rng, typical_sentences=4)}


def _prompt_messages(rng: random.Random, team: str) -> list[JsonObject]:
    """Make up a conversation that ends with the user's question."""
    messages: list[JsonObject] = [{"role": "system", "content": _TEAMS[team].system_text}]
    exchanges = rng.choice([1, 1, 2, 3, 6])
    for _ in range(exchanges):
        passages = "" if team == "support" else _prose(rng, typical_sentences=25) + "\n\n"
        question = rng.choice(_QUESTIONS).format(n=rng.randrange(100, 999))
        messages.append({"role": "user", "content": passages + question})
        messages.append(_reply(rng))
    return messages[:-1]


def _logged_call(rng: random.Random, time: dt.datetime) -> JsonObject:
    weights = [team.weight for team in _TEAMS.values()]
    (team,) = rng.choices(list(_TEAMS), weights)
    model = rng.choice(_TEAMS[team].models)
    messages = _prompt_messages(rng, team)
    request: JsonObject = {"model": model, "messages": messages}
    if team == "support":
        request["tools"] = [_FIND_ORDER_TOOL]
        if rng.random() < 0.3:
            messages.extend(_tool_call_and_result(rng))
        elif model == "gpt-4o" and rng.random() < 0.1:
            photo = {"type": "image_url", "image_url": {"url": "https://example.com/wheel.jpg"}}
            messages.append({"role": "user", "content": [photo]})

    row = {"time": time.isoformat(), "team": team, "model": model, "request": request}
    is_claude = model.startswith("claude")
    # One in twenty of the other calls is a stream that was cut off, and so logs no usage.
    if is_claude or rng.random() < 0.95:
        row["usage"] = _usage(rng, request, is_claude=is_claude)
    return row


def _tool_call_and_result(rng: random.Random) -> list[JsonObject]:
    function = {"name": "find_order", "arguments": '{"number": 417}'}
    call = {"id": "call_1", "type": "function", "function": function}
    return [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_1", "content": _prose(rng, typical_sentences=1)},
    ]


def _usage(rng: random.Random, request: JsonObject, *, is_claude: bool) -> JsonObject:
    """Make up a usage from tokmill's own count, with a few tokens more now and then."""
    from tokmill.prompts.counting import count_request

    prompt_tokens = count_request(request, model="gpt-4o" if is_claude else None).tokens
    (extra_tokens,) = rng.choices([0, 3], weights=[30, 1])
    prompt_tokens += extra_tokens
    cached_tokens = 0
    if prompt_tokens > _CACHE_THRESHOLD_TOKENS and rng.random() < 0.6:
        cached_tokens = prompt_tokens // _CACHE_BLOCK_TOKENS * _CACHE_BLOCK_TOKENS
    reply_tokens = _skewed_size(rng, typical=120)

    if is_claude:
        return {
            "input_tokens": prompt_tokens - cached_tokens,
            "cache_read_input_tokens": cached_tokens,
            "output_tokens": reply_tokens,
        }
    return {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": reply_tokens,
        "prompt_tokens_details": {"cached_tokens": cached_tokens},
    }
