"""This module splits a streamed response into events, and joins the pieces that they bring."""

import base64
import binascii
import re
from typing import Any

from tokmill.calls.json_values import Object, object_in, parsed_if_json, value_in

BEDROCK_METRICS = "amazon-bedrock-invocationMetrics"  # in the last event of any vendor's stream
# Each of Converse's events is an object with one key, which is its name.
CONVERSE_EVENTS = (
    "messageStart",
    "contentBlockStart",
    "contentBlockDelta",
    "messageStop",
    "metadata",
)

# Server-sent text starts with any comments, then any other fields, and then the data of an object.
_SERVER_SENT = re.compile(r"\s*(?::[^\n]*\n\s*)*(?:(?:event|id|retry):[^\n]*\n\s*)*data:\s*\{")
_LINE_END = re.compile(r"\r\n|\n|\r")


def events_of(value: Any) -> list[Object] | None:
    """Return the events in server-sent text, in JSON Lines or in a list, or None if it has none."""
    if isinstance(value, list):
        if all(isinstance(item, str) for item in value):
            return events_of("\n".join(value))
        events = [object_in(item) for item in value]
    elif isinstance(value, str) and (_SERVER_SENT.match(value) or value.startswith("{")):
        events = _events_in_text(value)
    else:
        return None
    return [unwrapped(event) for event in events if event] or None


def _events_in_text(text: str) -> list[Object]:
    """Parse each line alone if that works, since a log may have lost the empty lines.

    Otherwise the data of one event takes several lines, up to the next empty one.
    """
    events: list[Object] = []
    partial_lines: list[str] = []
    for line in [*_LINE_END.split(text), ""]:
        if line.startswith(("data:", "{")):
            data = line.removeprefix("data:")
            event = parsed_if_json(data)
            if isinstance(event, dict):
                events.append(event)
            else:
                partial_lines.append(data)
        elif partial_lines and not line.strip():
            events.append(object_in("\n".join(partial_lines)))
            partial_lines = []
    return events


def unwrapped(event: Object) -> Object:
    """Take an event out of what carried it."""
    # Bedrock carries a vendor's event as base64, or as text once a client has decoded that.
    data = value_in(event.get("chunk", event), "bytes")
    if isinstance(data, str):
        try:
            return object_in(data) or object_in(base64.b64decode(data))
        except binascii.Error:
            return event
    if "event" in event:  # some clients keep an event's name beside its data
        data = object_in(event, "data")
        is_named_outside = event["event"] in CONVERSE_EVENTS and event["event"] not in data
        return {event["event"]: data} if data and is_named_outside else data or event
    return event


def latest(events: list[Object]) -> Object:
    """Merge the events. Each field gets the last of its values that is not empty."""
    return {name: value for event in events for name, value in event.items() if value}


def objects_of_pieces(pieces: list[Object], *path: str) -> list[Object]:
    """Return the object at that path in each piece, which is empty where there is none."""
    return [object_in(piece, *path) for piece in pieces]


def text_of_pieces(pieces: list[Object], name: str) -> str:
    """Join the text that the pieces have in that field."""
    return "".join([piece[name] for piece in pieces if isinstance(piece.get(name), str)])


def items_of_pieces(pieces: list[Object], name: str) -> list[Any]:
    """Join the lists that the pieces have in that field."""
    items: list[Any] = []
    for piece in pieces:
        if isinstance(piece.get(name), list):
            items += piece[name]
    return items


def by_index(pieces: list[Object], name: str = "index") -> list[list[Object]]:
    """Group the pieces of each choice, block or tool call, in the order in which those began."""
    groups: dict[str, list[Object]] = {}
    for piece in pieces:
        groups.setdefault(str(piece.get(name) or 0), []).append(piece)
    return list(groups.values())
