"""Chat Completions and Responses bodies, read into one shape."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from tokmill.calls.conversations import read_message, read_messages
from tokmill.calls.json_values import (
    Object,
    compact,
    expect,
    parsed,
    parsed_or,
    present_fields,
    shown,
)
from tokmill.calls.parts import TEXT_PARTS

SYSTEM_ROLES = ("system", "developer")
RESULT_ROLES = ("tool", "function")

# The fields of a body, beside its messages, that change the prompt.
SETTINGS = (
    "tools",
    "functions",
    "tool_choice",
    "function_call",
    "parallel_tool_calls",
    "response_format",
)
_SERVER_STATE = ("previous_response_id", "conversation", "prompt")


class ToolCall(NamedTuple):
    id: str | None
    name: str
    arguments: str
    is_legacy: bool = False  # from `function_call`


@dataclass(frozen=True)
class Request:
    """Each item of a Responses input is one message, so turns are numbered as they were sent."""

    messages: list[Object]
    api: Literal["chat", "responses"] = "chat"
    tools: list[Object] = field(default_factory=list)  # in the shape of Chat Completions
    has_legacy_functions: bool = False
    tool_choice: Any = None
    allows_parallel_calls: bool = True
    json_schema: Object | None = None  # the name, description and schema of a response format
    reasoning_effort: Any = None
    stored_calls: frozenset[str | None] = frozenset()  # calls whose item has an `id` of its own
    unknowns: frozenset[str] = frozenset()  # what the server adds, and the body does not show

    def without_reply(self) -> tuple["Request", Object | None]:
        """A conversation's prompt, and its last message if that is the assistant's."""
        if not self.messages or self.messages[-1]["role"] != "assistant":
            return self, None
        return self.before(-1), self.messages[-1]

    def before(self, place: int) -> "Request":
        return replace(self, messages=self.messages[:place])

    def followed_by(self, reply: Object) -> "Request":
        return replace(self, messages=[*self.messages, reply])

    def system_messages(self) -> int:
        """How many messages at the start are the system prompt."""
        others = (i for i, m in enumerate(self.messages) if m["role"] not in SYSTEM_ROLES)
        return next(others, len(self.messages))

    def functions(self) -> list[Object]:
        return [tool["function"] for tool in self.tools if tool["type"] == "function"]


def read_request(body: Object) -> Request:
    """ValueError names what is wrong."""
    body = present_fields(body, "the request")
    reasoning = body["reasoning"] if isinstance(body.get("reasoning"), dict) else {}
    unknowns = {"server-side state" for name in _SERVER_STATE if body.get(name)}
    if reasoning.get("mode") == "pro":
        unknowns.add("reasoning mode pro")
    if "web_search_options" in body:
        unknowns.add("built-in tool")

    api: Literal["chat", "responses"]
    if "messages" in body:
        messages, layout = read_messages(body["messages"]), body.get("response_format")
        has_own_system = bool(messages) and messages[0]["role"] in SYSTEM_ROLES
        api, items, instructions = "chat", [], None if has_own_system else body.get("system")
    elif "input" in body or "instructions" in body or "server-side state" in unknowns:
        api, items, instructions = "responses", _items(body), body.get("instructions")
        messages = [
            m for n, item in enumerate(items, 1) for m in _from_item(item, f"input item {n}")
        ]
        layout = expect(body.get("text", {}), dict, "text").get("format")
    else:
        raise ValueError(f"the request has neither messages nor input, only {shown(list(body))}")
    if instructions:
        messages[:0] = read_message({"role": "system", "content": instructions}, "the system")
    if not messages and not unknowns:
        raise ValueError("there are no messages")
    legacy_functions = _tools(body, "functions")
    return Request(
        messages,
        api,
        tools=_tools(body, "tools") + legacy_functions,
        has_legacy_functions=bool(legacy_functions),
        tool_choice=_tool_choice(body.get("tool_choice"))
        or _tool_choice(body.get("function_call")),
        allows_parallel_calls=body.get("parallel_tool_calls") is not False,
        json_schema=_json_schema(layout),
        reasoning_effort=body.get("reasoning_effort", reasoning.get("effort")),
        stored_calls=frozenset(
            str(item.get("call_id")) for item in items if "id" in item and "arguments" in item
        ),
        unknowns=frozenset(unknowns),
    )


def parts_of(message: Object) -> list[Object]:
    content = message.get("content") or message.get("refusal") or []
    return content if isinstance(content, list) else [{"type": "text", "text": content}]


def is_text(part: Object) -> bool:
    return part.get("type") in TEXT_PARTS


def text_of(message: Object, separator: str = "") -> str:
    if isinstance(content := message.get("content"), str) and content:
        return content
    texts = (part["text"] for part in parts_of(message) if is_text(part))
    return separator.join(expect(text, str, "the text of a part") for text in texts)


def calls_of(message: Object) -> list[ToolCall]:
    calls = []
    for call in message.get("tool_calls", ()):
        function = call.get("function") or call.get("custom") or call
        calls.append(_call(call.get("id"), function))
    if legacy := message.get("function_call"):
        calls.append(_call(None, legacy)._replace(is_legacy=True))
    return calls


def answered_call(message: Object) -> str | None:
    call_id = message.get("tool_call_id")
    return None if call_id is None else str(call_id)


def _call(call_id: Any, function: Any) -> ToolCall:
    function = present_fields(function, "a tool call")
    arguments = function.get("arguments", function.get("input", ""))
    return ToolCall(
        None if call_id is None else str(call_id),
        expect(function.get("name"), str, "the name of a tool call"),
        arguments if isinstance(arguments, str) else compact(arguments),
    )


def _items(body: Object) -> list[Object]:
    if isinstance(items := body.get("input", []), str):
        return [{"role": "user", "content": items}]
    return [present_fields(item, "an input item") for item in expect(items, list, "input")]


def _from_item(item: Object, what: str) -> list[Object]:
    kind = item.get("type", "message" if "role" in item or "id" not in item else "item_reference")
    if kind == "message":
        return read_message(item, what)
    if kind in ("function_call", "custom_tool_call"):
        call = _call(item.get("call_id"), item)
        function = {"name": call.name, "arguments": call.arguments}
        listed = {"id": call.id, "type": "function", "function": function}
        return [{"role": "assistant", "tool_calls": [listed]}]
    if kind in ("function_call_output", "custom_tool_call_output"):
        result = {"role": "tool", "tool_call_id": item.get("call_id")}
        return read_message(result | {"content": item.get("output")}, what)
    return [{"role": "assistant", "content": [{**item, "type": kind}]}]


def _tools(body: Object, name: str) -> list[Object]:
    tools = []
    for item in expect(parsed_or(body.get(name), name, []), list, name):
        tool = present_fields(parsed(item, "a tool"), "a tool")
        if tool.get("type", "function") == "function":
            flat = {key: value for key, value in tool.items() if key != "type"}
            function = present_fields(tool.get("function", flat), "a tool's function")
            expect(function.get("name"), str, "the name of a tool")
            if "input_schema" in function:  # Anthropic's name for it
                function.setdefault("parameters", function.pop("input_schema"))
            if "parameters" in function:
                schema = parsed(function["parameters"], "a tool's parameters")
                function["parameters"] = expect(schema, dict, "a tool's parameters")
            wrapper = tool if "function" in tool and "type" in tool else {"type": "function"}
            tool = wrapper | {"function": function}
        tools.append(tool)
    return tools


def _tool_choice(choice: Any) -> Any:
    """A column that holds both words and objects holds the objects as JSON text."""
    is_json = isinstance(choice, str) and choice.startswith(("{", '"', "null"))
    return parsed(choice, "tool_choice") if is_json else choice


def _json_schema(layout: Any) -> Object | None:
    layout = present_fields(parsed_or(layout, "response_format", {}), "response_format")
    if layout.get("type") != "json_schema":
        return None
    described = present_fields(layout.get("json_schema", layout), "json_schema")
    expect(described.get("name"), str, "the name of the response format")
    schema = parsed(described.get("schema", {}), "the response format's schema")
    return described | {"schema": expect(schema, dict, "the response format's schema")}
