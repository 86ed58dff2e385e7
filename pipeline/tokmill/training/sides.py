"""This module says which contents of a conversation choose its side for validation.

Only its opening does. A log has a request for each turn, which repeats the turns before it, and so
all of those share a side. The system prompt has no part in it, since an application may rewrite
that for each request. Nor does any file layout, tokenizer or template.

Users rely on a conversation never changing sides, so these forms must not change.
"""

import re

from tokmill.bpe.engine import utf8
from tokmill.calls.content.requests import SYSTEM_ROLES, calls_of, text_of
from tokmill.calls.json_values import Object, compact

_THROUGH_REASONING = re.compile(r".*</think>\s*", re.DOTALL)


def first_question(messages: list[Object]) -> bytes:
    """Return the user's first message.

    This is for calls whose first reply may differ among the turns. An application may send a reply
    back otherwise than it came, and a preference pair has two.
    """
    for message in messages:
        if message["role"] == "user":
            return _contents([message])
    return _contents(messages[:1])


def first_exchange(messages: list[Object]) -> bytes:
    """Return the messages through the first reply to the user. Many sets repeat a question."""
    opening = []
    has_question = False
    for message in messages:
        if message["role"] not in SYSTEM_ROLES:
            opening.append(message)
        if message["role"] == "user":
            has_question = True
        elif message["role"] == "assistant" and has_question:
            break
    return _contents(opening)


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
