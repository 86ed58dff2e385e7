"""The tests of `cache` make their logs with these functions."""

import random

START = 1_790_000_000
_WORDS = "the order was sent on time and each customer may ask for help with a refund"


def words(seed, count):
    """Return a text of exactly so many tokens."""
    return " ".join(random.Random(seed).choices(_WORDS.split(), k=count))


def message(role, text, ttl=None):
    """Return a message. With a `ttl`, it ends with one of Anthropic's breakpoints."""
    if not ttl:
        return {"role": role, "content": text}
    marker = {"type": "ephemeral", "ttl": ttl}
    return {"role": role, "content": [{"type": "text", "text": text, "cache_control": marker}]}


def logged_call(second, model, *messages, usage=None, **body):
    """Return the row of a call that was made so many seconds after START."""
    request = {"model": model, "messages": list(messages), **body}
    return {"at": START + second, "request": request, "usage": usage}


def column(result, name):
    return result.rows[name].to_pylist()
