"""This module judges what a chat template has left out of a conversation.

Some things a template leaves out by design, as it does when the model is served. Those are only
counted. Anything else that is missing is a fault.
"""

import enum
import json
import re
from collections.abc import Collection, Iterator

from tokmill.calls.content.conversations import reasoning_of
from tokmill.calls.content.requests import SYSTEM_ROLES, Request, calls_of, parts_of, text_of
from tokmill.calls.json_values import Object, compact, shown
from tokmill.prompts.dialect import Dialect
from tokmill.prompts.marks import CONTENT, DOCUMENTS, Kind, Passage
from tokmill.prompts.tracing import Trace

_LEAVES_OUT = "the chat template leaves out"
_WORD = re.compile(r"\w+")
_JSON_ESCAPE = re.compile(r"\\[nrt\\]")
# The value of such a keyword chooses among a template's own texts. It says nothing itself.
_SETTING = re.compile(r"think|reasoning|effort|mode|format|level|style|lang|date|time")


class ByDesign(enum.Enum):
    REASONING = enum.auto()  # of a reply that is learnt
    OTHER_REASONING = enum.auto()
    TOOLS = enum.auto()  # all of them, of which none is called
    TOOL_DETAILS = enum.auto()
    NAMES = enum.auto()


def omissions(
    conversation: Request, text: str, trace: Trace, dialect: Dialect, learnt: Collection[int]
) -> set[ByDesign]:
    """Return what was left out by design. Raise ValueError that names anything else.

    `learnt` has the indices of the replies that get labels.
    """
    found = set(_omitted_tools(conversation, text, trace))
    for passage in trace.missing:
        if passage.kind in (Kind.TOOL, Kind.TOOL_DETAIL):
            continue
        if passage.place.key == DOCUMENTS:
            raise ValueError(f"{_LEAVES_OUT} document {passage.place.item + 1}")
        index = passage.place.message
        message = conversation.messages[index]
        if passage.kind is Kind.SPEAKER:
            found.add(ByDesign.NAMES)
        elif _is_copy(passage, message):
            continue
        elif passage.kind in (Kind.REASONING, Kind.COPY_OF_REASONING):
            found.add(ByDesign.REASONING if index in learnt else ByDesign.OTHER_REASONING)
        elif not (_is_beside_call(passage, message) and dialect.takes_preamble_for_reasoning):
            raise ValueError(_fault(passage, message))
        elif index in learnt:
            raise ValueError(
                f"{_LEAVES_OUT} the text beside the tool call in message {index + 1}, as it does "
                "reasoning once a reply follows. To learn it, give --labels last --turns all"
            )
        else:
            found.add(ByDesign.OTHER_REASONING)
    return found


def check_keywords(keywords: Object, variables: Collection[str]) -> None:
    """Raise ValueError for a row's keyword that holds text, and that its template never reads."""
    for key, value in keywords.items():
        has_text = bool(value) and isinstance(value, str | list | dict)
        if has_text and key not in variables and key != DOCUMENTS and not _SETTING.search(key):
            raise ValueError(
                f"{_LEAVES_OUT} the key {shown(key)} of chat_template_kwargs. Move its text into "
                f"a message. If it is no part of the conversation, give --ignore-key {shown(key)}"
            )


def _is_copy(passage: Passage, message: Object) -> bool:
    """Tell whether a key only repeats what its message says elsewhere, where that is checked."""
    if passage.kind not in (Kind.UNKNOWN, Kind.COPY_OF_REASONING):
        return False
    originals = [text_of(message), str(reasoning_of(message) or "")]
    if any(passage.text in original for original in originals):
        return True
    # An agent may keep its calls as a command too, in which only the words are the same.
    calls = " ".join(f"{call.name} {call.arguments}" for call in calls_of(message))
    words = set(_WORD.findall(passage.text))
    return bool(words) and words <= set(_WORD.findall(_JSON_ESCAPE.sub(" ", calls)))


def _is_beside_call(passage: Passage, message: Object) -> bool:
    return passage.kind is Kind.TEXT and bool(calls_of(message))


def _fault(passage: Passage, message: Object) -> str:
    index, key, item = passage.place
    which = f"message {index + 1}"
    if passage.kind is Kind.UNKNOWN:
        return (
            f"{_LEAVES_OUT} the key {shown(key)} of {which}. Move its text into content. If it is "
            f"no part of the conversation, give --ignore-key {shown(key)}"
        )
    if passage.kind is Kind.CALL:
        calls = calls_of(message)
        name = calls[item].name
        call = "the tool call" if len(calls) == 1 else f"tool call {item + 1}"
        arguments = "" if passage.text == name.strip() else "the arguments of "
        return f"{_LEAVES_OUT} {arguments}{call} in {which}, to {shown(name)}"

    parts = parts_of(message)
    if key == CONTENT and (len(parts) > 1 or parts[item].get("type") != "text"):
        kind = str(parts[item].get("type"))
        return f"{_LEAVES_OUT} part {item + 1} of {which}, whose type is {shown(kind)}"
    if _is_beside_call(passage, message):
        return f"{_LEAVES_OUT} the text beside the tool call in {which}"
    extent = "" if passage.text == text_of(message).strip() else "some of "
    return f"{_LEAVES_OUT} {extent}{which}, whose role is {shown(message['role'])}"


def _omitted_tools(conversation: Request, text: str, trace: Trace) -> Iterator[ByDesign]:
    """A template may know no tools. But it must not teach a call of a tool that it never shows."""
    missing_names = [passage for passage in trace.missing if passage.kind is Kind.TOOL]
    if not missing_names:
        lacks_description = any(passage.kind is Kind.TOOL_DETAIL for passage in trace.missing)
        lacks_parameter = any(name not in text for name in _parameter_names(conversation))
        if lacks_description or lacks_parameter:
            yield ByDesign.TOOL_DETAILS
        return
    if len(missing_names) < len(conversation.tools):
        raise ValueError(f"{_LEAVES_OUT} the definition of the tool {shown(missing_names[0].text)}")

    messages = conversation.messages
    system = "\n".join(text_of(item) for item in messages if item["role"] in SYSTEM_ROLES)
    unseen = {passage.text for passage in missing_names}
    unseen -= {tool["name"] for tool in conversation.functions() if _is_described(tool, system)}
    for number, message in enumerate(messages, 1):
        for call in calls_of(message):
            if call.name in unseen:
                raise ValueError(
                    f"{_LEAVES_OUT} the definition of the tool {shown(call.name)}, which message "
                    f"{number} calls. Give --chat-template one that writes tools, or put the "
                    "tool's name and description in the system message"
                )
    yield ByDesign.TOOLS


def _is_described(function: Object, system: str) -> bool:
    """Some sets write their tools into the system message too, as text or as JSON."""
    description = str(function.get("description", ""))
    forms = (description, compact(description)[1:-1], json.dumps(description)[1:-1])
    return function["name"] in system and any(form in system for form in forms)


def _parameter_names(conversation: Request) -> Iterator[str]:
    for function in conversation.functions():
        properties = function.get("parameters", {}).get("properties")
        if isinstance(properties, dict):
            yield from (name for name, schema in properties.items() if schema is not None)
