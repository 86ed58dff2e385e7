"""Made-up request logs and conversations for `tokmill chat`."""

import datetime as dt
import json
import random
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

_START = dt.datetime(2026, 3, 2, tzinfo=dt.UTC)
_TEAMS = {
    "support": ("You answer customers of a bicycle shop. Be brief.", ["gpt-4o-mini", "gpt-4o"]),
    "search": ("Answer from the passages only, and cite them.", ["gpt-4.1-mini", "gpt-5-mini"]),
    "research": ("You are a careful analyst.", ["gpt-5", "o3", "claude-sonnet-4-5"]),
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
_TOOL = {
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
    folder.mkdir(parents=True, exist_ok=True)
    rng = random.Random(5)
    times = sorted(_START + dt.timedelta(seconds=rng.randrange(14 * 86400)) for _ in range(600))
    lines = (json.dumps(_logged(rng, time), ensure_ascii=False) + "\n" for time in times)
    (folder / "requests.jsonl").write_text("".join(lines), "utf-8")

    teams = rng.choices(list(_TEAMS), k=400)
    conversations = [[*_messages(rng, team), _reply(rng)] for team in teams]
    table = pa.table({"team": teams, "messages": conversations})
    pq.write_table(table, folder / "conversations.parquet")

    days = (f"{(_START + dt.timedelta(days=n)):%Y-%m-%d}" for n in range(14))
    sums = (f"{day},gpt-4o,{rng.randrange(10**5)},{rng.randrange(10**4)}\n" for day in days)
    (folder / "gateway.csv").write_text("day,engine,sent,received\n" + "".join(sums))


def _prose(rng: random.Random, typical_sentences: int) -> str:
    size = 1 + int(typical_sentences * rng.lognormvariate(0, 0.8))
    return " ".join(rng.choices(_SENTENCES, k=size))


def _reply(rng: random.Random) -> dict[str, Any]:
    return {"role": "assistant", "content": _prose(rng, 4)}


def _messages(rng: random.Random, team: str) -> list[dict[str, Any]]:
    messages: list[dict[str, Any]] = [{"role": "system", "content": _TEAMS[team][0]}]
    for _ in range(rng.choice([1, 1, 2, 3, 6])):
        passages = "" if team == "support" else f"{_prose(rng, 25)}\n\n"
        question = rng.choice(_QUESTIONS).format(n=rng.randrange(100, 999))
        messages += [{"role": "user", "content": passages + question}, _reply(rng)]
    return messages[:-1]


def _logged(rng: random.Random, time: dt.datetime) -> dict[str, Any]:
    team = rng.choices(list(_TEAMS), [5, 3, 2])[0]
    model, messages = rng.choice(_TEAMS[team][1]), _messages(rng, team)
    request: dict[str, Any] = {"model": model, "messages": messages}
    if team == "support":
        request["tools"] = [_TOOL]
        if rng.random() < 0.3:
            function = {"name": "find_order", "arguments": '{"number": 417}'}
            call = {"id": "call_1", "type": "function", "function": function}
            messages.append({"role": "assistant", "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": "call_1", "content": _prose(rng, 1)})
        elif model == "gpt-4o" and rng.random() < 0.1:
            photo = {"type": "image_url", "image_url": {"url": "https://example.com/wheel.jpg"}}
            messages.append({"role": "user", "content": [photo]})
    row = {"time": time.isoformat(), "team": team, "model": model, "request": request}
    is_claude = model.startswith("claude")
    if is_claude or rng.random() < 0.95:  # a stream that is cut off logs no usage
        row["usage"] = _usage(rng, request, is_claude=is_claude)
    return row


def _usage(rng: random.Random, request: dict[str, Any], *, is_claude: bool) -> dict[str, Any]:
    """Made up from our own count, with a few tokens more now and then."""
    from tokmill.prompts.counting import count_request

    prompt = count_request(request, model="gpt-4o" if is_claude else None).tokens
    prompt += rng.choices([0, 3], [30, 1])[0]
    cached = prompt // 128 * 128 if prompt > 1024 and rng.random() < 0.6 else 0
    reply = 1 + int(120 * rng.lognormvariate(0, 0.8))
    if is_claude:
        uncached = prompt - cached
        return {"input_tokens": uncached, "cache_read_input_tokens": cached, "output_tokens": reply}
    details = {"cached_tokens": cached}
    return {"prompt_tokens": prompt, "completion_tokens": reply, "prompt_tokens_details": details}
