"""Small logs for the tests of `cache`."""

import json
import random

START = 1_790_000_000
_SENTENCE = "the order was sent on time and each customer may ask for help with a refund"


def words(seed, count):
    """Text of exactly so many tokens."""
    return " ".join(random.Random(seed).choices(_SENTENCE.split(), k=count))


def said(role, text, ttl=None):
    if not ttl:
        return {"role": role, "content": text}
    marker = {"type": "ephemeral", "ttl": ttl}
    return {"role": role, "content": [{"type": "text", "text": text, "cache_control": marker}]}


def logged(second, model, *messages, usage=None, **body):
    request = {"model": model, "messages": list(messages), **body}
    return {"at": START + second, "request": request, "usage": usage}


def written(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def column(result, name):
    return result.rows[name].to_pylist()
