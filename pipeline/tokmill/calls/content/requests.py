"""The bodies of requests, whichever API they are for, read into one shape."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from tokmill.calls.content.conversations import read_message, read_messages, shared
from tokmill.calls.content.parts import TEXT_PARTS, with_media_apart
from tokmill.calls.content.schemas import as_schema
from tokmill.calls.content.shared_parts import Repeats
from tokmill.calls.content.tools import read_tools
from tokmill.calls.json_values import (
    Object,
    compact,
    expect,
    parsed,
    parsed_or,
    present_fields,
    shown,
)

SYSTEM_ROLES = ("system", "developer")
RESULT_ROLES = ("tool", "function")

_FOR_TEMPLATES = ("chat_template_kwargs", "continue_final_message", "add_generation_prompt")
# The fields of a body, beside its messages, that change the prompt.
SETTINGS = (
    "tools",
    "functions",
    "tool_choice",
    "function_call",
    "parallel_tool_calls",
    "response_format",
    *_FOR_TEMPLATES,
)
_SERVER_STATE = ("previous_response_id", "conversation", "prompt")


class ToolCall(NamedTuple):
    id: str | None
    name: str
    arguments: str
    is_legacy: bool = False  # from `function_call`


@dataclass(frozen=True)
class Request:
    """Each item of a Responses input is one message, so turns are numbered as they were sent.

    Other requests may hold the same messages and tools, which must not be changed.
    """

    messages: list[Object]
    api: Literal["chat", "responses", "bare"] = "chat"
    tools: list[Object] = field(default_factory=list)  # in the shape of Chat Completions
    has_legacy_functions: bool = False
    tool_choice: Any = None
    allows_parallel_calls: bool = True
    json_schema: Object | None = None  # the name, description and schema of a response format
    reasoning_effort: Any = None
    stored_calls: frozenset[str | None] = frozenset()  # calls whose item has an `id` of its own
    unknowns: frozenset[str] = frozenset()  # what the server adds, and the body does not show
    template_keywords: Object = field(default_factory=dict)
    # The prompt ends by asking for a reply, after its last message, or inside that message.
    ending: Literal["asking", "closed", "open"] = "asking"

    def without_reply(self) -> tuple["Request", Object | None]:
        """A conversation's prompt, and its last message if that is the assistant's."""
        return (self.before(-1), self.messages[-1]) if self.has_reply() else (self, None)

    def has_reply(self) -> bool:
        is_closed = bool(self.messages) and self.ending != "open"
        return is_closed and self.messages[-1]["role"] == "assistant"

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
    """The body of any API that takes messages, or text to go on with. ValueError names a fault."""
    body = present_fields(body, "the request")
    if len(body) == 1 and "messages" in body and (alone := read_messages(body["messages"])):
        return Request(alone)
    body |= as_schema(body.get("extra_body"))  # as a client's arguments were logged
    if "contents" in body:
        body = _from_gemini(body)
    if bare := _bare_texts(body):
        return bare_request(bare)
    reasoning = as_schema(body.get("reasoning"))
    unknowns = {"server-side state" for name in _SERVER_STATE if body.get(name)}
    if reasoning.get("mode") == "pro":
        unknowns.add("reasoning mode pro")
    if body.get("prediction"):
        unknowns.add("predicted output")
    if "web_search_options" in body:
        unknowns.add("built-in tool")

    api: Literal["chat", "responses"]
    if "messages" in body:
        messages, layout = read_messages(body["messages"]), body.get("response_format")
        has_own_system = bool(messages) and messages[0]["role"] in SYSTEM_ROLES
        api, items, instructions = "chat", [], None if has_own_system else body.get("system")
    elif "input" in body or "instructions" in body or "server-side state" in unknowns:
        api, items, instructions = "responses", _items(body), body.get("instructions")
        messages = _repeated_items.read_all(items, "input item")
        layout = expect(body.get("text", {}), dict, "text").get("format")
    else:
        raise ValueError(f"the request has neither messages nor input, only {shown(list(body))}")
    if instructions:
        messages[:0] = _repeated_system.read_all([instructions], "the system")
    if not messages and not unknowns:
        raise ValueError("there are no messages")
    tools = read_tools(body.get("tools") or as_schema(body.get("toolConfig")).get("tools"), "tools")
    legacy_functions = read_tools(body.get("functions"), "functions")
    return Request(
        messages,
        api,
        tools=tools + legacy_functions if tools and legacy_functions else tools or legacy_functions,
        has_legacy_functions=bool(legacy_functions),
        tool_choice=_tool_choice(body.get("tool_choice"))
        or _tool_choice(body.get("function_call")),
        allows_parallel_calls=body.get("parallel_tool_calls") is not False,
        json_schema=None if layout is None else _json_schema(layout),
        reasoning_effort=body.get("reasoning_effort", reasoning.get("effort")),
        stored_calls=frozenset(
            str(item.get("call_id")) for item in items if "arguments" in item and item.get("id")
        ),
        unknowns=frozenset(unknowns),
        **({} if body.keys().isdisjoint(_FOR_TEMPLATES) else _for_template(body)),
    )


def bare_request(texts: Any) -> Request:
    """What is sent with no framing, to be embedded or gone on with: text or ids, or several."""
    is_one = not isinstance(texts, list) or (texts and type(texts[0]) is int)
    return Request(
        [
            {"role": "user", "content": "", "ids": one}
            if isinstance(one, list)
            else {"role": "user", "content": expect(one, str, "the input")}
            for one in ([texts] if is_one else texts)
        ],
        "bare",
    )


def _bare_texts(body: Object) -> Any:
    if "messages" in body:
        return None
    if isinstance(items := body.get("input"), list):
        return items if items and not isinstance(items[0], dict) else None
    is_text = items is None and isinstance(body.get("prompt"), str | list)
    return body["prompt"] if is_text else None


def _from_gemini(body: Object) -> Object:
    """Its REST API has camel case. Its Python client has snake case, and most under `config`."""
    generation = body.get("generationConfig") or body.get("generation_config")
    given = body | as_schema(body.get("config")) | as_schema(generation)
    fields = {key.replace("_", "").lower(): value for key, value in given.items()}
    contents = body["contents"] if isinstance(body["contents"], list) else [body["contents"]]
    turns = [
        {"role": one.get("role") or "user", "content": one["parts"]}
        if isinstance(one, dict) and "parts" in one
        else {"role": "user", "content": [one]}
        for one in contents
    ]
    system, tools = fields.get("systeminstruction"), fields.get("tools")
    chat = {
        "messages": turns,
        "system": system.get("parts", [system]) if isinstance(system, dict) else system,
        "tools": [tools] if isinstance(tools, dict) else tools,  # it takes one for a list of one
        "conversation": fields.get("cachedcontent"),
    }
    if schema := fields.get("responseschema") or fields.get("responsejsonschema"):
        chat["response_format"] = {"type": "json_schema", "name": "response", "schema": schema}
    return chat


def _for_template(body: Object) -> Object:
    name = "chat_template_kwargs"
    keywords = dict(expect(parsed_or(body.get(name), name, {}), dict, name))
    continues, asks = (
        _switch(keywords.pop(name, body.get(name)), name)
        for name in ("continue_final_message", "add_generation_prompt")
    )
    if continues and asks:
        raise ValueError("continue_final_message and add_generation_prompt are both true")
    ending = "open" if continues else "closed" if asks is False else "asking"
    return {"template_keywords": keywords, "ending": ending}


def _switch(value: Any, name: str) -> bool | None:
    """A CSV file has it as text."""
    if (spelt := str(value).strip().lower()) not in ("true", "false", "none", ""):
        raise ValueError(f"{name} is not true or false but {shown(value)}")
    return {"true": True, "false": False}.get(spelt)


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
    return [expect(item, dict, "an input item") for item in expect(items, list, "input")]


def _from_item(item: Object, what: str) -> list[Object]:
    item = present_fields(item, what)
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
    return [{"role": "assistant", "content": with_media_apart({**item, "type": kind})}]


_repeated_items = Repeats(lambda item, what: shared(_from_item(item, what)))
_repeated_system = Repeats(
    lambda said, _: shared(read_message({"role": "system", "content": said}, "the system"))
)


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
