"""gpt-oss's prompts, in the harmony format."""

from collections.abc import Iterator
from typing import NamedTuple

from tokmill.bpe.encoding import Encoding
from tokmill.calls.conversations import reasoning_of
from tokmill.calls.json_values import Object, shown
from tokmill.calls.requests import (
    RESULT_ROLES,
    SYSTEM_ROLES,
    Request,
    answered_call,
    calls_of,
    text_of,
)
from tokmill.calls.schemas import response_format_text
from tokmill.prompts.counter import Counter
from tokmill.prompts.openai.harmony_tools import tools_section

_SYSTEM = (
    "You are ChatGPT, a large language model trained by OpenAI.\nKnowledge cutoff: 2024-06\n\n"
    "Reasoning: {effort}\n\n"
    "# Valid channels: analysis, commentary, final. Channel must be included for every message."
)
_TOOL_CHANNEL = "\nCalls to these tools must go to the commentary channel: 'functions'."
_FRAME = 3  # <|start|>, <|message|>, and the token that ends a message
_PRIMING = 2  # <|start|>assistant


class _Entry(NamedTuple):
    """One harmony message. Each of its texts is tokenized apart."""

    header: tuple[str, ...]
    text: str
    channel: str | None = None
    is_call: bool = False


class HarmonyCounter(Counter):
    input_limit = 131_072

    def __init__(self, encoding: Encoding) -> None:
        self.encoding = encoding

    def prompt_tokens(self, request: Request, reasons: set[str]) -> int:
        entries = list(_preamble(request, reasons))
        names: dict[str | None, str] = {}
        for message in request.messages[request.system_messages() :]:
            entries += _entries(message, names)
        # Once the model has answered, its reasoning before its first answer is left out.
        channels = [entry.channel for entry in entries if entry.header[0] == "assistant"]
        if channels[-1:] == ["final"]:
            first = [entry.channel for entry in entries].index("final")
            entries[:first] = [entry for entry in entries[:first] if entry.channel != "analysis"]
        others = sum(self.other_part_tokens(message, reasons) for message in request.messages)
        return sum(map(self._tokens, entries)) + others + _PRIMING

    def reply_tokens(self, request: Request, reply: Object, reasons: set[str]) -> int:
        others = self.other_part_tokens(reply, reasons)
        return sum(map(self._tokens, _entries(reply, {}))) + others - _PRIMING

    def _tokens(self, entry: _Entry) -> int:
        count = self.encoding.count
        tokens = _FRAME + sum(map(count, entry.header)) + count(entry.text)
        if entry.channel:
            tokens += 1 + count(entry.channel)
        return tokens + (count(" ") + 1 + count("json") if entry.is_call else 0)  # <|constrain|>


def _preamble(request: Request, reasons: set[str]) -> Iterator[_Entry]:
    functions = request.functions()
    if len(functions) < len(request.tools):
        reasons.add("built-in tool")
    effort = request.reasoning_effort if request.reasoning_effort in ("low", "high") else "medium"
    yield _Entry(("system",), _SYSTEM.format(effort=effort) + _TOOL_CHANNEL * bool(functions))
    sections = [text_of(message) for message in request.messages[: request.system_messages()]]
    sections = ["# Instructions", *sections] if sections else []
    if functions:
        sections.append(tools_section(functions))
    if request.json_schema:
        reasons.add("guessed rule: response format")
        sections.append(response_format_text(request.json_schema, reasons))
    if sections:
        yield _Entry(("developer",), "\n\n".join(sections))


def _entries(message: Object, names: dict[str | None, str]) -> Iterator[_Entry]:
    """`names` gathers the functions called so far by id, and the latest under None."""
    role, text = message["role"], text_of(message)
    author = (role, f":{message['name']}") if message.get("name") else (role,)
    if role in SYSTEM_ROLES:
        yield _Entry(("developer",), f"# Instructions\n\n{text}")
    elif role == "user":
        yield _Entry(author, text)
    elif role in RESULT_ROLES:
        name = message.get("name") or names.get(answered_call(message))
        if not name:
            raise ValueError("a tool's result has no name, and answers no call")
        yield _Entry((f"functions.{name}", " to=assistant"), text, "commentary")
    elif role == "assistant":
        calls = calls_of(message)
        if reasoning := reasoning_of(message):
            yield _Entry(author, str(reasoning), "analysis")
        if text or not calls:
            yield _Entry(author, text, "commentary" if calls else "final")
        for call in calls:
            names[call.id] = names[None] = call.name
            yield _Entry(
                (*author, f" to=functions.{call.name}"), call.arguments, "commentary", True
            )
    else:
        raise ValueError(f"gpt-oss has no role {shown(role)}")
