"""These helpers build small logs, and bill them."""

import json
from decimal import Decimal

import tokmill

WHEN = "2026-11-10T12:00:00Z"
ASKED = [{"role": "user", "content": "Name a river."}]


def write(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


class Billed:
    """This runs `chat` on some files, each given as a list of records, and holds the result."""

    def __init__(self, folder, *files, **options):
        paths = [write(folder / f"{n}.jsonl", records) for n, records in enumerate(files)]
        result = tokmill.chat(paths, **{"price_date": WHEN[:10]} | options)
        self.summary = result.summary
        self.rows = result.rows.to_pydict()
        self.totals = self.summary["totals"]
        self.reasons = [entry["reason"] for entry in self.summary["estimates"]]
        self.shapes = [entry["shape"] for entry in self.summary["shapes"]]
        assert sum(map(exact, self.summary["cost_by_kind"].values())) == self.cost

    @property
    def cost(self):
        return exact(self.totals["cost_usd"])

    @property
    def costs(self):
        return [None if cost is None else float(cost) for cost in self.rows["cost_usd"]]


def exact(amount):
    return Decimal(str(amount))


def openai_usage(prompt=1000, completion=100, **more):
    return {"prompt_tokens": prompt, "completion_tokens": completion, **more}


def claude_usage(fresh=1000, written=100, **more):
    return {"input_tokens": fresh, "output_tokens": written, **more}


def chat_response(model="gpt-4o", usage=None, **more):
    choices = [{"message": {"role": "assistant", "content": "Nile"}}]
    return {"model": model, "choices": choices, "usage": usage or openai_usage(), **more}


def claude_response(usage=None, model="claude-sonnet-4-5", **more):
    content = [{"type": "text", "text": "Nile"}]
    usage = usage or claude_usage()
    return {"type": "message", "model": model, "content": content, "usage": usage, **more}


def server_sent(*events):
    texts = [f"event: e\r\ndata: {json.dumps(event)}\r\n\r\n" for event in events]
    return "".join(texts) + "data: [DONE]\n"
