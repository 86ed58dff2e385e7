"""A streamed response as its events, and the pieces that they bring as whole values."""

import base64
import binascii
import re
from typing import Any

from tokmill.calls.json_values import Object, held_by, object_in, value_in

BEDROCK_METRICS = "amazon-bedrock-invocationMetrics"  # in the last event of any vendor's stream

_SERVER_SENT = re.compile(r"\s*(?::[^\n]*\n\s*)*(?:(?:event|id|retry):[^\n]*\n\s*)*data:\s*\{")
_LINE_END = re.compile(r"\r\n|\n|\r")


def events_of(value: Any) -> list[Object] | None:
    """Of server-sent text, of JSON Lines, or of a list of events. None if it is none of these."""
    if isinstance(value, list):
        if all(isinstance(item, str) for item in value):
            return events_of("\n".join(value))
        return [_unwrapped(event) for item in value if (event := object_in(item))] or None
    if not (isinstance(value, str) and (_SERVER_SENT.match(value) or value.startswith("{"))):
        return None
    events, waiting = [], list[str]()
    for line in [*_LINE_END.split(value), ""]:
        # The data of one event may take several lines, and a log may have lost the empty ones.
        if line.startswith(("data:", "{")):
            if isinstance(event := held_by(data := line.removeprefix("data:")), dict):
                events.append(event)
            else:
                waiting.append(data)
        elif waiting and not line.strip():
            events.append(object_in("\n".join(waiting)))
            waiting = []
    return [_unwrapped(event) for event in events if event] or None


def _unwrapped(event: Object) -> Object:
    """Bedrock carries a vendor's event as base64, and some clients keep an event's name with it."""
    if isinstance(data := value_in(event.get("chunk", event), "bytes"), str):
        try:
            return object_in(held_by(data)) or object_in(base64.b64decode(data))
        except binascii.Error:
            return event
    return ("event" in event and object_in(event, "data")) or event


def latest(events: list[Object]) -> Object:
    """Each field as the last event that fills it in has it."""
    return {name: value for event in events for name, value in event.items() if value}


def text_of_pieces(pieces: list[Object], name: str) -> str:
    return "".join(text for piece in pieces if isinstance(text := piece.get(name), str))


def items_of_pieces(pieces: list[Object], name: str) -> list[Any]:
    return [item for piece in pieces if isinstance(piece.get(name), list) for item in piece[name]]


def by_index(pieces: list[Object], name: str = "index") -> list[list[Object]]:
    """The pieces of each choice, block or tool call, in the order in which those began."""
    groups: dict[str, list[Object]] = {}
    for piece in pieces:
        groups.setdefault(str(piece.get(name) or 0), []).append(piece)
    return list(groups.values())
