"""Requests that repeat earlier ones are parsed in part, and must come out the same."""

import json
import random

import pytest

from tokmill import count_request
from tokmill.calls.content import shared_parts


def requests(rng):
    """Yield the requests of sessions that start alike, interleave, and sometimes go back."""
    system = {"role": "system", "content": "Be brief. " * 500}
    tools = [{"type": "function", "function": {"name": "find"}}]
    sessions = [[system], [system], [system]]
    for _ in range(150):
        messages = rng.choice(sessions)
        if rng.random() < 0.2:
            del messages[rng.randint(1, len(messages)) :]
        for _ in range(rng.randrange(3)):
            text = rng.choice(["a", "a]", '"},{', "né", ""])
            messages.append({"role": rng.choice(["user", "assistant"]), "content": text})
        yield {"model": "gpt-4o", "tools": tools, "messages": list(messages)}


@pytest.mark.parametrize("most_bytes", [20_000, 1 << 24])
def test_it_parses_as_json_does(monkeypatch, most_bytes):
    monkeypatch.setattr(shared_parts, "_MOST_BYTES", most_bytes)
    rng = random.Random(0)
    for body in requests(rng):
        value = rng.choice([body, body["messages"], body | {"top_p": float("inf")}])
        text = json.dumps(value, indent=rng.choice([None, None, None, 1])).encode()
        assert shared_parts.parse_request(memoryview(text)) == value


def test_they_count_as_each_does_alone(bill):
    bodies = list(requests(random.Random(1)))
    counted = bill([{"request": body} for body in bodies]).rows["prompt_tokens"]
    assert counted == [count_request(body).tokens for body in bodies]
