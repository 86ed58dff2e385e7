"""This module finds the parts of a line, whether it is of a transcript or was printed.

The Python SDK's messages are read as `dataclasses.asdict` gives them. Those have no `type`.
"""

from tokmill.calls.json_values import Object, identifier, object_in, objects_in

_SYNTHETIC_MODEL = "<synthetic>"  # the model of a message that Claude Code wrote itself
_PYTHON_MESSAGE_FIELDS = ("model", "usage", "stop_reason")


def session_of(line: Object) -> str | None:
    """A transcript's line may have both keys. Its `session_id` then names an ancestor."""
    return identifier(line.get("sessionId") or line.get("session_id"))


def session_key(session: str | None) -> str:
    """Return the key under which the calls of a session are the parts of its totals."""
    return f"claude-code session {session}"


def is_printed(line: Object) -> bool:
    return "sessionId" not in line


def message_in(line: Object) -> Object:
    """Return the message that a model wrote, which is empty if the line has none."""
    if "message" in line:
        message = _message_of(line)
    elif "data" in line:  # It wraps a line of a subagent, whose own file may have that too.
        message = _message_of(object_in(line, "data", "message"))
    elif "event" in line:
        message = object_in(line, "event", "message")
    elif "message_id" in line:
        message = _python_message(line)
    else:
        return {}
    return {} if message.get("model") == _SYNTHETIC_MODEL else message


def _message_of(line: Object) -> Object:
    message = line.get("message")
    if type(message) is not dict:
        message = object_in(message)
    is_reply = line.get("type") == "assistant" or (message.get("model") and message.get("usage"))
    return message if is_reply else {}


def _python_message(line: Object) -> Object:
    message = {name: line.get(name) for name in _PYTHON_MESSAGE_FIELDS}
    message["id"] = line["message_id"]
    message["content"] = [_with_type(block) for block in objects_in(line, "content")]
    return message


def _with_type(block: Object) -> Object:
    if "input" in block:
        return block | {"type": "tool_use"}
    return {"type": "thinking" if "thinking" in block else "text"} | block


def closing_event_in(line: Object) -> Object:
    """Return the event that ends a partial message with its final usage, or an empty one."""
    event = object_in(line, "event")
    return event if event.get("type") == "message_delta" else {}


def start_of_run_in(line: Object) -> Object:
    """Return the fields of an `init` line, which are empty for any other."""
    if line.get("subtype") != "init":
        return {}
    return object_in(line, "data") or line


def tool_result_in(line: Object) -> Object:
    return object_in(line.get("toolUseResult") or line.get("tool_use_result"))


def is_task_event(line: Object) -> bool:
    """Tell whether a line reports on a subagent that runs, whose own messages have its usage."""
    return line.get("subtype") in ("task_progress", "task_notification")
