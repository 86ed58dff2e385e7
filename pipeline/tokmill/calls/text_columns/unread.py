"""This module finds a column whose name makes it part of a conversation, but which is not in it."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from tokmill.calls.content.conversations import reasoning_of
from tokmill.calls.content.requests import text_of
from tokmill.calls.json_values import Object, parsed_if_cell
from tokmill.calls.text_columns.cells import is_number, messages_in


def unread_column(row: Object, names: Iterable[str], messages: list[Object]) -> str:
    """Return the first of these columns that has text which the messages lack, or else ""."""
    for name in names:
        if name in row and not is_number(row[name]) and not is_among(row[name], messages):
            return name
    return ""


def fault_of(name: str, fault: str) -> str:
    """Return the message for a column that is not read."""
    return f"the column {name} {fault}. To leave it out, give --ignore-key {name}"


def is_among(value: Any, messages: list[Object]) -> bool:
    """Tell whether the messages have every text of a cell, apart from the spaces in it."""
    texts = [text_of(message) for message in messages]
    missing = [text for text in texts_in(value) if text not in texts]
    if not missing:
        return True
    texts += (str(reasoning_of(message) or "") for message in messages)
    said = _without_spaces("".join(texts))
    return all(_without_spaces(text) in said for text in missing)


def texts_in(value: Any) -> Iterable[str]:
    """Return the texts of a cell's messages, or else all the strings in it."""
    if isinstance(value, str) and not value.lstrip().startswith(("[", "{")):
        return [value]
    with contextlib.suppress(ValueError):  # Broken messages are text like any other.
        if messages := messages_in(value, "the cell"):
            return list(map(text_of, messages))
    return _strings_in(parsed_if_cell(value))


def _strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list) and set(map(type, value)) <= {int, float}:
        return  # Token ids and embeddings are long, and this is quicker than a look at each item.
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings_in(item)


def _without_spaces(text: str) -> str:
    return "".join(text.split())
