"""This module reads the body of any API's request into a `Request`, and looks into its messages."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from tokmill.calls.content import gemini_bodies
from tokmill.calls.content.conversations import TOOL_KEYS, as_shared, read_message, read_messages
from tokmill.calls.content.parts import TEXT_PARTS, with_media_apart
from tokmill.calls.content.schemas import as_schema
from tokmill.calls.content.shared_parts import CachingReader
from tokmill.calls.content.tools import read_tools
from tokmill.calls.json_values import (
    Object,
    compact,
    expect,
    parsed,
    parsed_cell,
    parsed_if_cell,
    present_fields,
    shown,
)

SYSTEM_ROLES = ("system", "developer")
RESULT_ROLES = ("tool", "function")

_TEMPLATE_SETTINGS = (
    *("chat_template_kwargs", "documents"),
    *("continue_final_message", "add_generation_prompt"),
)
# These fields of a body change the prompt, beside its messages.
SETTINGS = (
    "tools",
    "functions",
    "tool_choice",
    "function_call",
    "parallel_tool_calls",
    "response_format",
    *_TEMPLATE_SETTINGS,
)
# These fields refer to text that the server keeps, and that the body does not show.
_SERVER_STATE_FIELDS = ("previous_response_id", "conversation", "prompt")
_SERVER_STATE = "server-side state"

# Any other key of a Responses item for a tool is kept, since it may be a mask or a text.
_KEYS_OF_TOOL_ITEMS = (
    *("type", "role", "id", "call_id", "status", "name", "namespace", "created_by"),
    *("arguments", "input", "output"),
)

# A prompt ends by asking for a reply, or just after its last message, or inside that message.
Ending = Literal["asking", "closed", "open"]


class ToolCall(NamedTuple):
    id: str | None
    name: str
    arguments: str
    is_legacy: bool = False  # it comes from `function_call`


@dataclass(frozen=True)
class Request:
    """A request has all that decides a prompt, in the form of Chat Completions.

    Each item of a Responses input is one message, so turns are numbered as they were sent. Other
    requests may hold the same messages and tools, which must not be changed.
    """

    messages: list[Object]
    api: Literal["chat", "responses", "bare"] = "chat"
    tools: list[Object] = field(default_factory=list)
    has_legacy_functions: bool = False
    tool_choice: Any = None
    allows_parallel_calls: bool = True
    json_schema: Object | None = None  # the name, description and schema of a response format
    reasoning_effort: Any = None
    stored_calls: frozenset[str | None] = frozenset()  # calls whose item has an `id` of its own
    unknowns: frozenset[str] = frozenset()  # what the server adds, and the body does not show
    template_keywords: Object = field(default_factory=dict)
    ending: Ending = "asking"

    def without_reply(self) -> tuple["Request", Object | None]:
        """Split a conversation into its prompt and its last message, if that is a reply."""
        if self.has_reply():
            return self.before(-1), self.messages[-1]
        return self, None

    def has_reply(self) -> bool:
        """Tell whether the last message is the assistant's, and is not left open to go on with."""
        is_closed = bool(self.messages) and self.ending != "open"
        return is_closed and self.messages[-1]["role"] == "assistant"

    def before(self, index: int) -> "Request":
        """Return the same request with only the messages before that index."""
        return replace(self, messages=self.messages[:index])

    def followed_by(self, reply: Object) -> "Request":
        return replace(self, messages=[*self.messages, reply])

    def system_messages(self) -> int:
        """Return how many messages at the start are the system prompt."""
        for index, message in enumerate(self.messages):
            if message["role"] not in SYSTEM_ROLES:
                return index
        return len(self.messages)

    def functions(self) -> list[Object]:
        return [tool["function"] for tool in self.tools if tool["type"] == "function"]


# Looking into a message that has been read.


def indices_of_replies(messages: list[Object]) -> list[int]:
    return [index for index, message in enumerate(messages) if message["role"] == "assistant"]


def parts_of(message: Object) -> list[Object]:
    """Return a message's content as a list of parts, even if it is plain text."""
    content = message.get("content") or message.get("refusal") or []
    return content if isinstance(content, list) else [{"type": "text", "text": content}]


def is_text(part: Object) -> bool:
    return part.get("type") in TEXT_PARTS


def text_of(message: Object, separator: str = "") -> str:
    content = message.get("content")
    if content and isinstance(content, str):
        return content
    texts = (part["text"] for part in parts_of(message) if is_text(part))
    return separator.join(expect(text, str, "the text of a part") for text in texts)


def calls_of(message: Object) -> list[ToolCall]:
    calls = []
    for call in message.get("tool_calls", ()):
        function = call.get("function") or call.get("custom") or call
        calls.append(_tool_call(call.get("id"), function))
    if legacy := message.get("function_call"):
        calls.append(_tool_call(None, legacy)._replace(is_legacy=True))
    return calls


def answered_call(message: Object) -> str | None:
    """Return the id of the call that a tool's message answers."""
    call_id = message.get("tool_call_id")
    return None if call_id is None else str(call_id)


def _tool_call(call_id: Any, function: Any) -> ToolCall:
    function = present_fields(function, "a tool call")
    arguments = function.get("arguments", function.get("input", ""))
    return ToolCall(
        None if call_id is None else str(call_id),
        expect(function.get("name"), str, "the name of a tool call"),
        arguments if isinstance(arguments, str) else compact(arguments),
    )


# Reading a body.


def read_request(body: Object) -> Request:
    """Read the body of any API that takes messages, or text to go on with."""
    body = present_fields(body, "the request")
    if len(body) == 1 and "messages" in body:  # a dataset's conversation needs none of the rest
        messages = read_messages(body["messages"])
        if messages:
            return _with_tools_of_messages(Request(messages))
    body |= as_schema(body.get("extra_body"))  # where a client's arguments were logged
    if "contents" in body:
        body = gemini_bodies.as_chat_body(body)
    if texts := _bare_texts(body):
        return bare_request(texts)
    return _with_tools_of_messages(_framed_request(body))


def bare_request(texts: Any) -> Request:
    """Read what is sent with no framing, to be embedded or gone on with.

    That is a text or a list of token ids, or a list of several of either.
    """
    is_several = isinstance(texts, list) and not (texts and type(texts[0]) is int)
    messages: list[Object] = []
    for text in texts if is_several else [texts]:
        if isinstance(text, list):
            messages.append({"role": "user", "content": "", "ids": text})
        else:
            messages.append({"role": "user", "content": expect(text, str, "the input")})
    return Request(messages, "bare")


def _bare_texts(body: Object) -> Any:
    """Return the input of an embedding or the prompt of a completion, if the body is of either."""
    if "messages" in body:
        return None
    items = body.get("input")
    if isinstance(items, list) and items and not isinstance(items[0], dict):
        return items
    if items is None and isinstance(body.get("prompt"), str | list):
        return body["prompt"]
    return None


def _framed_request(body: Object) -> Request:
    """Read a body of Chat Completions, of Responses, or of an API that is like one of them."""
    reasoning = as_schema(body.get("reasoning"))
    unknowns = _unknowns(body, reasoning)
    api: Literal["chat", "responses"]
    if "messages" in body:
        api = "chat"
        messages = _chat_messages(body)
        stored_calls: frozenset[str | None] = frozenset()
        response_format = body.get("response_format")
    elif "input" in body or "instructions" in body or _SERVER_STATE in unknowns:
        api = "responses"
        items = _input_items(body)
        messages = _cached_items.read_all(items, "input item")
        stored_calls = _stored_calls(items)
        response_format = expect(body.get("text", {}), dict, "text").get("format")
        messages = _with_system(body.get("instructions"), messages)
    else:
        raise ValueError(
            f"the request has neither messages nor input, only the keys {shown(list(body))}"
        )
    if not messages and not unknowns:
        raise ValueError("there are no messages")

    tools = read_tools(body.get("tools") or as_schema(body.get("toolConfig")).get("tools"), "tools")
    legacy_functions = read_tools(body.get("functions"), "functions")
    if legacy_functions:  # either list alone is kept as it is, since it is shared
        tools = tools + legacy_functions if tools else legacy_functions
    tool_choice = _tool_choice(body.get("tool_choice")) or _tool_choice(body.get("function_call"))
    request = Request(
        messages,
        api,
        tools=tools,
        has_legacy_functions=bool(legacy_functions),
        tool_choice=tool_choice,
        allows_parallel_calls=body.get("parallel_tool_calls") is not False,
        json_schema=None if response_format is None else _json_schema(response_format),
        reasoning_effort=body.get("reasoning_effort", reasoning.get("effort")),
        stored_calls=stored_calls,
        unknowns=unknowns,
    )
    if body.keys().isdisjoint(_TEMPLATE_SETTINGS):
        return request
    return _with_template_settings(request, body)


def _with_tools_of_messages(request: Request) -> Request:
    """Move the tools that messages define to the request, which is where templates look."""
    for message in request.messages:
        if "tools" in message or "functions" in message:
            break
    else:
        return request
    tools = list(request.tools)
    known = set(map(compact, tools))
    messages = []
    for message in request.messages:
        for key in TOOL_KEYS:
            for tool in read_tools(message.get(key), f"the key {key} of a message"):
                if compact(tool) not in known:
                    known.add(compact(tool))
                    tools.append(tool)
        rest = {key: value for key, value in message.items() if key not in TOOL_KEYS}
        has_only_tools = rest.keys() == {"role"} and len(message) > 1
        if not has_only_tools:
            messages.append(rest)
    if not messages:
        raise ValueError("there are tools, but no messages")
    return replace(request, messages=messages, tools=tools)


def _unknowns(body: Object, reasoning: Object) -> frozenset[str]:
    unknowns = []
    if any(map(body.get, _SERVER_STATE_FIELDS)):
        unknowns.append(_SERVER_STATE)
    if reasoning.get("mode") == "pro":
        unknowns.append("reasoning mode pro")
    if body.get("prediction"):
        unknowns.append("predicted output")
    if "web_search_options" in body:
        unknowns.append("built-in tool")
    return frozenset(unknowns)


def _chat_messages(body: Object) -> list[Object]:
    messages = read_messages(body["messages"])
    if messages and messages[0]["role"] in SYSTEM_ROLES:
        return messages
    return _with_system(body.get("system"), messages)


def _with_system(system: Any, messages: list[Object]) -> list[Object]:
    if not system:
        return messages
    return _cached_systems.read_all([system], "the system") + messages


def _read_system(system: Any, _: str) -> list[Object]:
    return as_shared(read_message({"role": "system", "content": system}, "the system"))


def _input_items(body: Object) -> list[Object]:
    items = body.get("input", [])
    if isinstance(items, str):
        return [{"role": "user", "content": items}]
    return [expect(item, dict, "an input item") for item in expect(items, list, "input")]


def _stored_calls(items: list[Object]) -> frozenset[str | None]:
    stored = (item for item in items if "arguments" in item and item.get("id"))
    return frozenset(str(item.get("call_id")) for item in stored)


def _read_item(item: Object, what: str) -> list[Object]:
    """Read an item of a Responses input, or of its output, as messages."""
    item = present_fields(item, what)
    is_reference = "id" in item and "role" not in item
    kind = item.get("type", "item_reference" if is_reference else "message")
    if kind == "message":
        return read_message(item, what)
    others = {key: value for key, value in item.items() if key not in _KEYS_OF_TOOL_ITEMS}
    if kind in ("function_call", "custom_tool_call"):
        call = _tool_call(item.get("call_id"), item)
        function = {"name": call.name, "arguments": call.arguments}
        tool_call = others | {"id": call.id, "type": "function", "function": function}
        return [{"role": "assistant", "tool_calls": [tool_call]}]
    if kind in ("function_call_output", "custom_tool_call_output"):
        result = others | {"role": "tool", "tool_call_id": item.get("call_id")}
        return read_message(result | {"content": item.get("output", item.get("content"))}, what)
    return [{"role": "assistant", "content": with_media_apart({**item, "type": kind})}]


_cached_items = CachingReader(lambda item, what: as_shared(_read_item(item, what)))
_cached_systems = CachingReader(_read_system)


def _tool_choice(choice: Any) -> Any:
    """A column that holds both words and objects holds the objects as JSON text."""
    is_json = isinstance(choice, str) and choice.startswith(("{", '"', "null"))
    return parsed_cell(choice, "tool_choice") if is_json else choice


def _json_schema(value: Any) -> Object | None:
    """Return the name, description and schema of a response format, if it has a schema."""
    response_format = present_fields(parsed_cell(value, "response_format", {}), "response_format")
    if response_format.get("type") != "json_schema":
        return None
    described = present_fields(response_format.get("json_schema", response_format), "json_schema")
    expect(described.get("name"), str, "the name of the response format")
    what = "the response format's schema"
    schema = expect(parsed(described.get("schema", {}), what), dict, what)
    return described | {"schema": schema}


def _with_template_settings(request: Request, body: Object) -> Request:
    """Add the settings that servers of open models pass on to the chat template."""
    name = "chat_template_kwargs"
    keywords = dict(expect(parsed_cell(body.get(name), name, {}), dict, name))
    if documents := documents_in(body.get("documents")):
        keywords.setdefault("documents", documents)
    continues = _pop_switch("continue_final_message", keywords, body)
    asks = _pop_switch("add_generation_prompt", keywords, body)
    if continues and asks:
        raise ValueError("continue_final_message and add_generation_prompt are both true")
    ending: Ending = "asking"
    if continues:
        ending = "open"
    elif asks is False:
        ending = "closed"
    return replace(request, template_keywords=keywords, ending=ending)


def documents_in(value: Any) -> list[Object]:
    """Return the documents for a template that cites them. transformers takes only objects."""
    items = parsed_if_cell(value)
    is_list_of_objects = isinstance(items, list) and all(isinstance(item, dict) for item in items)
    return items if is_list_of_objects else []


def _pop_switch(name: str, keywords: Object, body: Object) -> bool | None:
    """Take a switch out of the keywords, or else read the body's. A CSV file has it as text."""
    value = keywords.pop(name, body.get(name))
    word = str(value).strip().lower()
    if word in ("none", ""):
        return None
    if word not in ("true", "false"):
        raise ValueError(f"{name} is not true or false but {shown(value)}")
    return word == "true"
