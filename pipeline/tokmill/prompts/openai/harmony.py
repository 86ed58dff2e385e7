"""gpt-oss's prompts, in the harmony format."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tokmill.base.array_types import I32
from tokmill.calls.content.conversations import reasoning_of
from tokmill.calls.content.requests import (
    RESULT_ROLES,
    SYSTEM_ROLES,
    Request,
    answered_call,
    calls_of,
    text_of,
)
from tokmill.calls.content.schemas import response_format_text
from tokmill.calls.json_values import Object, shown
from tokmill.prompts.openai.harmony_tools import tools_section
from tokmill.prompts.renderer import NO_MESSAGE, Part, Rendered, Renderer, part_of

_SYSTEM = (
    "You are ChatGPT, a large language model trained by OpenAI.\nKnowledge cutoff: 2024-06\n\n"
    "Reasoning: {effort}\n\n"
    "# Valid channels: analysis, commentary, final. Channel must be included for every message."
)
_TOOL_CHANNEL = "\nCalls to these tools must go to the commentary channel: 'functions'."
_MARKS = ("start", "channel", "constrain", "message", "end", "call", "return")


class _Entry(NamedTuple):
    """One harmony message. Each of its texts is tokenized apart."""

    header: tuple[str, ...]
    text: str
    channel: str | None = None
    is_call: bool = False
    part: Part = "system"
    message: int = NO_MESSAGE
    instructions: str = ""  # the system text that an entry of tools starts with


class HarmonyRenderer(Renderer):
    framing = "harmony"
    input_limit = 131_072
    _known_marks: dict[str, int] | None = None

    @property
    def _marks(self) -> dict[str, int]:
        if self._known_marks is None:
            id_of = self.encoding.encode_single_token
            self._known_marks = {mark: id_of(f"<|{mark}|>") for mark in _MARKS}
        return self._known_marks

    @property
    def _priming(self) -> list[int]:
        return [self._marks["start"], *self.encoding.encode_ordinary("assistant")]

    def render_prompt(self, request: Request) -> Rendered:
        pieces: list[tuple[Part, int, list[int]]] = []
        for entry in _prompt(request, set()):
            ids, split = self._ids(entry), 0
            if entry.instructions:
                split = len(self._ids(entry._replace(text=entry.instructions))) - 1
            pieces += ("system", NO_MESSAGE, ids[:split]), (entry.part, entry.message, ids[split:])
        return Rendered.joining([*pieces, ("framing", NO_MESSAGE, self._priming)])

    def exchanges(self, whole: Request, places: Sequence[int]) -> Iterator[tuple[I32, I32]]:
        for place in places:
            reply = np.array(self._reply_ids(whole.messages[place]), np.int32)
            yield self.render_prompt(whole.before(place)).ids, reply

    def _framed_tokens(self, request: Request, reasons: set[str]) -> int:
        tokens = sum(len(self._ids(entry)) for entry in _prompt(request, reasons))
        others = sum(self.other_part_tokens(message, reasons) for message in request.messages)
        return tokens + others + len(self._priming)

    def reply_tokens(self, request: Request, reply: Object, reasons: set[str]) -> int:
        return len(self._reply_ids(reply)) + self.other_part_tokens(reply, reasons)

    def _reply_ids(self, reply: Object) -> list[int]:
        ids = [token for entry in _entries(reply, {}) for token in self._ids(entry)]
        if ids[-1] == self._marks["end"]:  # as it is kept in later prompts, not as it is generated
            ids[-1] = self._marks["return"]
        return ids[len(self._priming) :]

    def _ids(self, entry: _Entry) -> list[int]:
        encode, marks = self.encoding.encode_ordinary, self._marks
        ids = [marks["start"], *(token for text in entry.header for token in encode(text))]
        if entry.channel:
            ids += marks["channel"], *encode(entry.channel)
        if entry.is_call:
            ids += *encode(" "), marks["constrain"], *encode("json")
        return [
            *ids,
            marks["message"],
            *encode(entry.text),
            marks["call" if entry.is_call else "end"],
        ]


def _prompt(request: Request, reasons: set[str]) -> list[_Entry]:
    entries = list(_preamble(request, reasons))
    names: dict[str | None, str] = {}
    for place in range(request.system_messages(), len(request.messages)):
        part, own = part_of(request, place), _entries(request.messages[place], names)
        entries += (entry._replace(part=part, message=place) for entry in own)
    # Once the model has answered, its reasoning before its first answer is left out.
    channels = [entry.channel for entry in entries if entry.header[0] == "assistant"]
    if channels[-1:] == ["final"]:
        first = [entry.channel for entry in entries].index("final")
        entries[:first] = [entry for entry in entries[:first] if entry.channel != "analysis"]
    return entries


def _preamble(request: Request, reasons: set[str]) -> Iterator[_Entry]:
    functions = request.functions()
    if len(functions) < len(request.tools):
        reasons.add("built-in tool")
    effort = request.reasoning_effort if request.reasoning_effort in ("low", "high") else "medium"
    yield _Entry(("system",), _SYSTEM.format(effort=effort) + _TOOL_CHANNEL * bool(functions))
    sections = [text_of(message) for message in request.messages[: request.system_messages()]]
    sections = ["# Instructions", *sections] if sections else []
    instructions = "\n\n".join(sections)
    if functions:
        sections.append(tools_section(functions))
    if request.json_schema:
        reasons.add("guessed rule: response format")
        sections.append(response_format_text(request.json_schema, reasons))
    if sections:
        part: Part = "tools" if functions or request.json_schema else "system"
        yield _Entry(("developer",), "\n\n".join(sections), part=part, instructions=instructions)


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
