"""This module rewrites a request to Gemini as one to Chat Completions."""

from typing import Any

from tokmill.calls.content.schemas import as_schema
from tokmill.calls.json_values import Object


def as_chat_body(body: Object) -> Object:
    """Rewrite a body of Gemini's REST API, or the arguments of its Python client."""
    # The first has camel case. The second has snake case, and most fields under `config`.
    generation = body.get("generationConfig") or body.get("generation_config")
    merged = body | as_schema(body.get("config")) | as_schema(generation)
    fields = {key.replace("_", "").lower(): value for key, value in merged.items()}

    contents = body["contents"] if isinstance(body["contents"], list) else [body["contents"]]
    tools = fields.get("tools")
    if isinstance(tools, dict):  # Gemini takes one for a list of one
        tools = [tools]
    chat_body = {
        "messages": [_message(content) for content in contents],
        "system": system_content(fields.get("systeminstruction")),
        "tools": tools,
        "conversation": fields.get("cachedcontent"),  # both are kept on the server
    }
    if schema := fields.get("responseschema") or fields.get("responsejsonschema"):
        chat_body["response_format"] = {"type": "json_schema", "name": "response", "schema": schema}
    return chat_body


def system_content(system: Any) -> Any:
    """Return the text or the parts of a system instruction, which may be a turn or one part."""
    return system.get("parts", [system]) if isinstance(system, dict) else system


def _message(content: Any) -> Object:
    """An item of `contents` is a whole turn, or else one part of the user's."""
    if isinstance(content, dict) and "parts" in content:
        # Its other keys are kept, since one may be a mask or a text.
        message = content | {"role": content.get("role") or "user"}
        if not message.get("content"):
            message["content"] = message.pop("parts")
        return message
    return {"role": "user", "content": [content]}
