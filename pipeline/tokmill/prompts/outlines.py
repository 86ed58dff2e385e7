"""A conversation's *outline* is all of it but the texts of its messages.

Conversations that have one outline share a stencil.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tokmill.calls.json_values import Object

_END_OF_MESSAGE = ()
_LONGEST_KEYWORD = 200
# Any other number is likely to differ from row to row, as a time does.
_USUAL_NUMBERS = (0, 1)


class Outline(NamedTuple):
    # This has the keys in their order, which a template can see, and all the values but the texts.
    fixed: list[Any]
    texts: list[str]


def outline_of(messages: Sequence[Object], keywords: Mapping[str, Any]) -> Outline | None:
    """Return a conversation's outline, or None if it has lists, objects or other varied values."""
    fixed: list[Any] = []
    texts = []
    for message in messages:
        for key, value in message.items():
            if type(value) is str:
                if value and key != "role":
                    fixed.append(key)
                    texts.append(value)
                else:
                    fixed.append((key, value))
            elif value is None or (type(value) in (bool, int, float) and value in _USUAL_NUMBERS):
                # 1, 1.0 and true are equal, but print apart.
                fixed.append((key, None, repr(value)))
            else:
                return None
        fixed.append(_END_OF_MESSAGE)

    for key, value in keywords.items():
        if value is not None and type(value) not in (bool, int, float, str):
            return None
        if type(value) is str and len(value) > _LONGEST_KEYWORD:
            return None
        fixed.append((key, None, repr(value)))
    return Outline(fixed, texts)


def with_texts(messages: Sequence[Object], texts: Sequence[Any]) -> list[Object]:
    """Return the messages with other texts, which are in the order of their outline's."""
    remaining = iter(texts)
    replaced = []
    for message in messages:
        copy = dict(message)
        for key, value in message.items():
            if type(value) is str and value and key != "role":
                copy[key] = next(remaining)
        replaced.append(copy)
    return replaced
