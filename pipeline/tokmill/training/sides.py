"""This module says which contents of a conversation choose its side for validation.

Only its opening does. A log has a request for each turn, which repeats the turns before it, and so
all of those share a side. No file layout, tokenizer or template bears on the contents.

Users rely on a conversation never changing sides, so these forms must not change.
"""

import re

from tokmill.bpe.engine import utf8
from tokmill.calls.content.requests import calls_of, text_of
from tokmill.calls.json_values import Object, compact

_THROUGH_REASONING = re.compile(r".*</think>\s*", re.DOTALL)


def opening_of_logged(messages: list[Object]) -> bytes:
    """Return the user's first message.

    An application may rewrite its system prompt for each request, and send a reply back otherwise
    than it came. So a log's requests are sure to share no more than this.
    """
    for message in messages:
        if message["role"] == "user":
            return _contents([message])
    return _contents(messages[:1])


def opening_of_dataset(messages: list[Object]) -> bytes:
    """Return the messages through the first reply to the user."""
    has_question = False
    for count, message in enumerate(messages, 1):
        if message["role"] == "user":
            has_question = True
        elif message["role"] == "assistant" and has_question:
            return _contents(messages[:count])
    return _contents(messages)


def _contents(messages: list[Object]) -> bytes:
    if not messages:
        return b""
    entries = []
    for message in messages:
        text = text_of(message)
        # A later turn's row may repeat this reply without its reasoning.
        if message["role"] == "assistant" and (reasoning := _THROUGH_REASONING.match(text)):
            text = text[reasoning.end() :]
        entry: list[object] = [message["role"], text]
        for tool_call in calls_of(message):
            entry.append((tool_call.name, tool_call.arguments))
        entries.append(entry)
    return utf8(compact(entries))
