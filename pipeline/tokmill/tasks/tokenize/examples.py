"""This module turns a call into the text that a model is trained on, and finds what it learns."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tokmill.bpe.engine import utf8
from tokmill.calls.call import Call
from tokmill.calls.content.conversations import reasoning_of
from tokmill.calls.content.requests import Request, calls_of, is_text, parts_of, text_of
from tokmill.calls.json_values import Object, compact
from tokmill.calls.shapes.datasets.preference import Preference
from tokmill.prompts.dialect import Dialect
from tokmill.prompts.replies import ReplyFinder, Stretch
from tokmill.tasks.row_warnings import RowWarning, WarningFlags
from tokmill.tasks.tokenize import TokenizeOptions
from tokmill.traffic.turns import Turns

# A message gets no labels if one of these is 0 or false. The first is OpenAI's, the rest trainers'.
_WEIGHT_KEYS = ("weight", "loss_weight", "train", "training", "loss")
# LLaVA's and LLaMA-Factory's datasets have these in the text, and the files in another column.
_MEDIA_PLACEHOLDER = re.compile(r"<(?:image|video|audio)>")


class Example(NamedTuple):
    """An example is one conversation, as the chat template writes it."""

    text: str = ""
    stretches: Sequence[Stretch] = ()  # of the replies to label; none with `--labels all`
    ends_with_label: bool = False  # so an end token that is added gets a label too
    contents: bytes = b""  # what is hashed to choose its side; empty without --validation
    is_of_pair: bool = False  # it has one of the two replies of a preference pair

    # Each of these calls for a warning.
    spells_special_token: bool = False
    lacks_tools: bool = False
    has_media: bool = False
    is_rejected_reply: bool = False


def warning_flags(examples: Sequence[Example]) -> WarningFlags:
    flags = {
        RowWarning.SPECIAL_TOKENS_IN_MESSAGES: [e.spells_special_token for e in examples],
        RowWarning.TOOLS_LEFT_OUT: [e.lacks_tools for e in examples],
        RowWarning.MEDIA_LEFT_OUT: [e.has_media for e in examples],
        RowWarning.REJECTED_REPLIES: [e.is_rejected_reply for e in examples],
    }
    return {kind: np.array(is_flagged, bool) for kind, is_flagged in flags.items()}


class ExampleMaker:
    def __init__(
        self, options: TokenizeOptions, dialect: Dialect, special_pattern: re.Pattern[str]
    ) -> None:
        """Prepare to make examples. `special_pattern` matches the tokenizer's special tokens."""
        self._labels = options.labels
        self._has_validation = bool(options.validation)
        self._reply_finder = ReplyFinder(dialect, special_pattern)
        self._special_pattern = special_pattern

    def make(self, turns: Turns) -> Example:
        """Return a call's example. Raise ValueError if it has none, which makes its row bad."""
        conversation = turns.conversation()
        if conversation.api == "responses":
            conversation = _with_items_joined(conversation)
        messages = conversation.messages
        reply_indices = self._replies_to_label(turns.call, conversation)
        text, stretches = self._reply_finder.find(conversation, reply_indices)

        is_of_pair = turns.call.shape == Preference.name
        contents = b""
        if self._has_validation:
            # A pair is hashed without its reply. So both of its replies fall on one side, even
            # when they are read in separate runs.
            contents = _contents(messages[:-1] if is_of_pair else messages)

        message_texts = list(map(text_of, messages))
        return Example(
            text=text,
            stretches=stretches,
            ends_with_label=self._labels == "all" or len(messages) - 1 in reply_indices,
            contents=contents,
            is_of_pair=is_of_pair,
            spells_special_token=any(map(self._special_pattern.search, message_texts)),
            lacks_tools=bool(conversation.tools) and _lacks_a_tool(text, conversation),
            has_media=any(map(_has_media, messages, message_texts)),
        )

    def _replies_to_label(self, call: Call, conversation: Request) -> list[int]:
        """Return the indices of the messages whose stretches are needed."""
        if self._labels == "all":
            return []  # Every token gets a label, so no reply has to be found.
        messages = conversation.messages
        indices = [i for i, message in enumerate(messages) if message["role"] == "assistant"]
        if self._labels == "last":
            if not (call.is_conversation or conversation.has_reply()):
                return []  # A request that lacks its response has only earlier calls' replies.
            indices = indices[-1:]
        return [index for index in indices if _has_weight(messages[index])]


def _has_weight(message: Object) -> bool:
    has_only_role_and_content = len(message) == 2  # as most have, which saves the look-ups
    return has_only_role_and_content or all(message.get(key) != 0 for key in _WEIGHT_KEYS)


def _lacks_a_tool(text: str, conversation: Request) -> bool:
    return any(function["name"] not in text for function in conversation.functions())


def _has_media(message: Object, message_text: str) -> bool:
    content = message.get("content")
    if type(content) is list:
        return not all(map(is_text, content))
    if message["role"] != "user":
        return False
    return bool(_MEDIA_PLACEHOLDER.match(message_text)) or message_text.endswith("<image>")


def _contents(messages: list[Object]) -> bytes:
    """Return what was said, in a form that no file layout, tokenizer or template bears on.

    Users rely on a conversation never changing sides, so this form must not change.
    """
    if not messages:
        return b""
    entries = []
    for message in messages:
        entry: list[object] = [message["role"], text_of(message)]
        for tool_call in calls_of(message):
            entry.append((tool_call.name, tool_call.arguments))
        entries.append(entry)
    return utf8(compact(entries))


def _with_items_joined(conversation: Request) -> Request:
    """Make one message of each of the assistant's turns, as a chat template expects.

    The Responses API has a separate item for each tool call of a turn.
    """
    messages: list[Object] = []
    for role, run in itertools.groupby(conversation.messages, lambda message: message["role"]):
        items = list(run)
        if role == "assistant" and len(items) > 1:
            messages.append(_joined_reply(items))
        else:
            messages += items
    return replace(conversation, messages=messages)


def _joined_reply(items: list[Object]) -> Object:
    parts = []
    tool_calls = []
    thoughts = []
    for item in items:
        parts += parts_of(item)
        tool_calls += item.get("tool_calls", ())
        if thought := reasoning_of(item):
            thoughts.append(str(thought))
    reply: Object = {"role": "assistant", "content": parts, "tool_calls": tool_calls}
    if thoughts:
        reply["reasoning_content"] = "\n".join(thoughts)
    return reply
