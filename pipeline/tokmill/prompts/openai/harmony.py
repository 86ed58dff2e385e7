"""This renderer lays gpt-oss's prompts out in the harmony format.

One message of a request can become several harmony messages: the assistant's reasoning, its text
and each of its tool calls are apart, and each is on a *channel*.
"""

import functools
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
from tokmill.prompts.renderer import NO_MESSAGE, Part, Rendered, Renderer, Segment, part_of

_SYSTEM_TEXT = (
    "You are ChatGPT, a large language model trained by OpenAI.\nKnowledge cutoff: 2024-06\n\n"
    "Reasoning: {effort}\n\n"
    "# Valid channels: analysis, commentary, final. Channel must be included for every message."
)
_SYSTEM_TEXT_FOR_TOOLS = "\nCalls to these tools must go to the commentary channel: 'functions'."
_CONTROL_TOKENS = ("start", "channel", "constrain", "message", "end", "call", "return")


class _HarmonyMessage(NamedTuple):
    header: tuple[str, ...]  # the role, then any name and recipient; each is tokenized apart
    text: str
    channel: str | None = None
    is_call: bool = False
    part: Part = "system"
    source_index: int = NO_MESSAGE  # the request's message that it comes from
    instructions: str = ""  # the start of the text that is the system prompt, where tools follow


class HarmonyRenderer(Renderer):
    framing = "harmony"
    input_limit = 131_072

    @functools.cached_property
    def _control_ids(self) -> dict[str, int]:
        return {name: self.encoding.encode_single_token(f"<|{name}|>") for name in _CONTROL_TOKENS}

    @functools.cached_property
    def _generation_prompt(self) -> tuple[int, ...]:
        """Return the ids that end a prompt, and start the assistant's reply."""
        return (self._control_ids["start"], *self.encoding.encode_ordinary("assistant"))

    def render_prompt(self, request: Request) -> Rendered:
        segments = []
        for message in _prompt_messages(request, set()):
            ids = self._ids(message)
            if message.instructions:
                # The instructions count as the system prompt, though they share this message.
                alone = self._ids(message._replace(text=message.instructions))
                instructions_end = len(alone) - 1  # Alone, they would have an <|end|>.
                segments.append(Segment("system", NO_MESSAGE, ids[:instructions_end]))
                ids = ids[instructions_end:]
            segments.append(Segment(message.part, message.source_index, ids))
        segments.append(Segment("framing", NO_MESSAGE, self._generation_prompt))
        return Rendered.joining(segments)

    def exchanges(
        self, conversation: Request, reply_indices: Sequence[int]
    ) -> Iterator[tuple[I32, I32]]:
        for index in reply_indices:
            reply_ids = np.array(self._reply_ids(conversation.messages[index]), np.int32)
            yield self.render_prompt(conversation.before(index)).ids, reply_ids

    def _framed_tokens(self, request: Request, reasons: set[str]) -> int:
        tokens = sum(len(self._ids(message)) for message in _prompt_messages(request, reasons))
        tokens += sum(self.non_text_tokens(message, reasons) for message in request.messages)
        return tokens + len(self._generation_prompt)

    def reply_tokens(self, request: Request, reply: Object, reasons: set[str]) -> int:
        return len(self._reply_ids(reply)) + self.non_text_tokens(reply, reasons)

    def _reply_ids(self, reply: Object) -> list[int]:
        ids = []
        for message in _harmony_messages(reply, {}):
            ids += self._ids(message)
        # The model ends its answer with <|return|>. Only later prompts have <|end|> there.
        if ids[-1] == self._control_ids["end"]:
            ids[-1] = self._control_ids["return"]
        return ids[len(self._generation_prompt) :]

    def _ids(self, message: _HarmonyMessage) -> list[int]:
        encode = self.encoding.encode_ordinary
        controls = self._control_ids
        ids = [controls["start"]]
        for text in message.header:
            ids += encode(text)
        if message.channel:
            ids += [controls["channel"], *encode(message.channel)]
        if message.is_call:
            ids += [*encode(" "), controls["constrain"], *encode("json")]
        ids.append(controls["message"])
        ids += encode(message.text)
        ids.append(controls["call" if message.is_call else "end"])
        return ids


def _prompt_messages(request: Request, reasons: set[str]) -> list[_HarmonyMessage]:
    messages = list(_preamble(request, reasons))
    function_names: dict[str | None, str] = {}
    for index in range(request.system_messages(), len(request.messages)):
        part = part_of(request, index)
        for message in _harmony_messages(request.messages[index], function_names):
            messages.append(message._replace(part=part, source_index=index))
    return _without_old_reasoning(messages)


def _without_old_reasoning(messages: list[_HarmonyMessage]) -> list[_HarmonyMessage]:
    """Drop the reasoning before the model's first answer, if its latest message is an answer."""
    from_assistant = [message for message in messages if message.header[0] == "assistant"]
    if not from_assistant or from_assistant[-1].channel != "final":
        return messages
    first_answer = [message.channel for message in messages].index("final")
    kept = [message for message in messages[:first_answer] if message.channel != "analysis"]
    return kept + messages[first_answer:]


def _preamble(request: Request, reasons: set[str]) -> Iterator[_HarmonyMessage]:
    """Yield the system message, and a developer message with any system prompt and tools."""
    functions = request.functions()
    if len(functions) < len(request.tools):
        reasons.add("built-in tool")
    effort = request.reasoning_effort if request.reasoning_effort in ("low", "high") else "medium"
    system_text = _SYSTEM_TEXT.format(effort=effort)
    if functions:
        system_text += _SYSTEM_TEXT_FOR_TOOLS
    yield _HarmonyMessage(("system",), system_text)

    sections = []
    if system_prompt := request.messages[: request.system_messages()]:
        sections = ["# Instructions", *map(text_of, system_prompt)]
    instructions = "\n\n".join(sections)
    if functions:
        sections.append(tools_section(functions))
    if request.json_schema:
        reasons.add("guessed rule: response format")
        sections.append(response_format_text(request.json_schema, reasons))
    if sections:
        part: Part = "tools" if functions or request.json_schema else "system"
        text = "\n\n".join(sections)
        yield _HarmonyMessage(("developer",), text, part=part, instructions=instructions)


def _harmony_messages(
    message: Object, function_names: dict[str | None, str]
) -> Iterator[_HarmonyMessage]:
    """Yield the harmony messages for one message of a request.

    `function_names` gathers the name of each call so far by its id, and the latest under None.
    """
    role = message["role"]
    text = text_of(message)
    author = (role, f":{message['name']}") if message.get("name") else (role,)
    if role in SYSTEM_ROLES:
        yield _HarmonyMessage(("developer",), f"# Instructions\n\n{text}")
    elif role == "user":
        yield _HarmonyMessage(author, text)
    elif role in RESULT_ROLES:
        name = message.get("name") or function_names.get(answered_call(message))
        if not name:
            raise ValueError("a tool's result has no name, and answers no call")
        yield _HarmonyMessage((f"functions.{name}", " to=assistant"), text, "commentary")
    elif role == "assistant":
        calls = calls_of(message)
        if reasoning := reasoning_of(message):
            yield _HarmonyMessage(author, str(reasoning), "analysis")
        if not calls:
            yield _HarmonyMessage(author, text, "final")
        elif text:
            yield _HarmonyMessage(author, text, "commentary")
        for call in calls:
            function_names[call.id] = call.name
            function_names[None] = call.name
            header = (*author, f" to=functions.{call.name}")
            yield _HarmonyMessage(header, call.arguments, "commentary", is_call=True)
    else:
        raise ValueError(f"gpt-oss has no role {shown(role)}")
