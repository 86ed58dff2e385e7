"""This module turns a call into the text that a model is trained on, and finds what it learns."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tokmill.bpe.encoding import Encoding
from tokmill.calls.call import Call
from tokmill.calls.content.masks import Mask
from tokmill.calls.content.reasoning import with_readable_reasoning
from tokmill.calls.content.reply_items import with_items_joined
from tokmill.calls.content.requests import Request, indices_of_replies, text_of
from tokmill.calls.json_values import Object
from tokmill.calls.shapes.datasets.preference import Preference
from tokmill.prompts.dialect import Dialect
from tokmill.prompts.omissions import ByDesign
from tokmill.prompts.renderer import is_media
from tokmill.prompts.stencils import Stencil
from tokmill.tasks.row_warnings import RowWarning, WarningFlags
from tokmill.tasks.tokenize import TokenizeOptions
from tokmill.traffic.turns import Turns
from tokmill.training import sides
from tokmill.training.masking import UnmaskedConversation
from tokmill.training.transcripts import Transcriber, Transcript

# LLaVA's and LLaMA-Factory's datasets have these in the text, and the files in another column.
_MEDIA_PLACEHOLDERS = ("<image>", "<video>", "<audio>")
_MOST_SHORTCUTS = 512

_WARNINGS_BY_OMISSION = {
    ByDesign.REASONING: RowWarning.REASONING_LEFT_OUT,
    ByDesign.OTHER_REASONING: RowWarning.REASONING_LEFT_OUT,
    ByDesign.TOOLS: RowWarning.TOOLS_LEFT_OUT,
    ByDesign.TOOL_DETAILS: RowWarning.TOOL_DETAILS_LEFT_OUT,
    ByDesign.NAMES: RowWarning.NAMES_LEFT_OUT,
}


class Example(NamedTuple):
    """An example is one conversation, or the start of one, as the chat template writes it."""

    transcript: Transcript = Transcript()  # it has no replies with `--labels all`
    is_learnt: bool = False  # some of it is to have labels
    ends_with_label: bool = False  # so an end token that is added gets a label too
    opening: bytes = b""  # what is hashed to choose its side; empty without --validation
    warnings: Collection[RowWarning] = ()


class _Shortcut(NamedTuple):
    """This is what the examples of all plain conversations with one order of roles share."""

    stencil: Stencil
    learnt: list[int]
    is_learnt: bool
    ends_with_label: bool


def warning_flags(examples: Sequence[Example]) -> WarningFlags:
    flags = {kind: np.zeros(len(examples), bool) for kind in RowWarning}
    for index, example in enumerate(examples):
        for kind in example.warnings:
            flags[kind][index] = True
    return flags


class ExampleMaker:
    def __init__(
        self,
        options: TokenizeOptions,
        dialect: Dialect,
        encoding: Encoding,
        special_pattern: re.Pattern[str],
    ) -> None:
        """Prepare to make examples. `special_pattern` matches the tokenizer's special tokens."""
        self._labels = options.labels
        self._has_all_turns = options.turns == "all"
        self._has_validation = bool(options.validation)
        self._ignored_keys = frozenset(options.ignore_key)
        self._encoding = encoding
        self._transcriber = Transcriber(dialect, special_pattern)
        self._special_pattern = special_pattern
        self._shortcuts: dict[tuple[object, ...], _Shortcut | None] = {}

    def make(self, turns: Turns, row: Object, *, is_first_of_row: bool) -> list[Example]:
        """Return a call's examples. Raise ValueError if it has none, which makes its row bad.

        `row` has the columns of the call's row that may be masks.
        """
        call = turns.call
        given = turns.conversation()
        is_rejected_reply = call.shape == Preference.name and not is_first_of_row  # of a pair
        if not (row or is_rejected_reply) and (example := self._by_shortcut(call, given)):
            return [example]

        if given.api == "responses":
            given = with_items_joined(given)
        given = with_readable_reasoning(given)
        masks = UnmaskedConversation(given, row, self._ignored_keys)
        conversation = masks.conversation
        opening = _opening(call, given.messages) if self._has_validation else b""
        warnings = list(self._warnings_of_masks(masks))
        if is_rejected_reply:
            warnings.append(RowWarning.REJECTED_REPLIES)

        learnt = self._replies_to_label(call, masks)
        if not (self._has_all_turns and learnt):
            return [self._example(conversation, learnt, masks, opening, warnings)]

        turns.replies(self._encoding.count, every_turn=True)  # This refuses too much work.
        examples = []
        for index in learnt:
            if index == learnt[-1] and index < len(conversation.messages) - 1:
                warnings.append(RowWarning.ENDINGS_LEFT_OUT)
            through_reply = conversation.before(index + 1)
            examples.append(self._example(through_reply, [index], masks, opening, warnings))
        return examples

    def _by_shortcut(self, call: Call, conversation: Request) -> Example | None:
        """Make the example of a conversation whose messages have only a role and a text.

        Most are so, and all the decisions about one depend only on its order of roles.
        """
        if conversation.tools or conversation.template_keywords or self._has_all_turns:
            return None
        form: list[object] = [call.is_conversation, conversation.api, conversation.ending]
        for message in conversation.messages:
            content = message.get("content")
            if len(message) != 2 or type(content) is not str or not content:
                return None
            form += message  # A template can see the order of the keys.
            form.append(message["role"])
        key = tuple(form)
        if key not in self._shortcuts and len(self._shortcuts) < _MOST_SHORTCUTS:
            self._shortcuts[key] = self._shortcut_for(call, conversation)
        shortcut = self._shortcuts.get(key)
        if shortcut is None:
            return None

        stencil, learnt, is_learnt, ends_with_label = shortcut
        transcript = self._transcriber.fill(stencil, conversation, learnt)
        if transcript is None:
            return None
        opening = _opening(call, conversation.messages) if self._has_validation else b""
        warnings = self._warnings_of_messages(conversation.messages)
        return Example(transcript, is_learnt, ends_with_label, opening, warnings)

    def _shortcut_for(self, call: Call, conversation: Request) -> _Shortcut | None:
        stencil = self._transcriber.whole_stencil(conversation)
        if stencil is None or conversation.api == "responses":  # Its items may need joining.
            return None
        masks = UnmaskedConversation(conversation, {}, ())
        learnt = self._replies_to_label(call, masks)
        return _Shortcut(stencil, learnt, *self._has_labels(conversation, learnt, masks))

    def _replies_to_label(self, call: Call, masks: UnmaskedConversation) -> list[int]:
        """Return the indices of the messages whose stretches are needed."""
        if self._labels == "all":
            return []  # Every token gets a label, so no reply has to be found.
        conversation = masks.conversation
        indices = indices_of_replies(conversation.messages)
        if self._has_all_turns and not _is_logged(call):
            indices = [index for index in indices if index > 0]  # A greeting answers no prompt.
        elif self._has_all_turns or self._labels == "last":
            if not (call.is_conversation or conversation.has_reply()):
                return []  # A request that lacks its response has only earlier calls' replies.
            indices = indices[-1:]
        return [index for index in indices if not masks.is_masked(index)]

    def _example(
        self,
        conversation: Request,
        learnt: list[int],
        masks: UnmaskedConversation,
        opening: bytes,
        known_warnings: list[RowWarning],
    ) -> Example:
        transcript = self._transcriber.transcribe(conversation, learnt, masks)
        warnings = [*known_warnings, *self._warnings_of_messages(conversation.messages)]
        for omission in transcript.left_out:
            # With all turns, each turn's reasoning is learnt in a sequence of its own.
            if not (omission is ByDesign.OTHER_REASONING and self._has_all_turns):
                warnings.append(_WARNINGS_BY_OMISSION[omission])

        is_learnt, ends_with_label = self._has_labels(conversation, learnt, masks)
        return Example(transcript, is_learnt, ends_with_label, opening, warnings)

    def _has_labels(
        self, conversation: Request, learnt: list[int], masks: UnmaskedConversation
    ) -> tuple[bool, bool]:
        """Tell whether any of a conversation is to have labels, and whether its end is."""
        if self._labels != "all":
            return bool(learnt), len(conversation.messages) - 1 in learnt
        has_bad_reply = Mask.UNDESIRABLE in masks.message_masks.values()
        is_learnt = masks.row_mask < Mask.SKIP and not has_bad_reply
        return is_learnt, is_learnt

    def _warnings_of_masks(self, masks: UnmaskedConversation) -> Iterator[RowWarning]:
        if masks.has_weights:
            yield RowWarning.WEIGHTS_ROUNDED
        if self._labels == "all":
            if masks.ranges or masks.masked_calls or Mask.SKIP in masks.message_masks.values():
                yield RowWarning.MASKS_OVERRULED
            return
        for index, mask in masks.message_masks.items():
            is_prompt = masks.conversation.messages[index]["role"] != "assistant"
            if is_prompt and mask < Mask.SKIP:
                yield RowWarning.MASKS_OVERRULED

    def _warnings_of_messages(self, messages: list[Object]) -> list[RowWarning]:
        warnings = []
        for message in messages:
            content = message.get("content")
            text = content if type(content) is str else text_of(message)
            if self._special_pattern.search(text):
                warnings.append(RowWarning.SPECIAL_TOKENS_IN_MESSAGES)
            has_media = type(content) is list and any(map(is_media, content))
            if has_media or (message["role"] == "user" and _has_media_placeholder(text)):
                warnings.append(RowWarning.MEDIA_LEFT_OUT)
        return warnings


def _has_media_placeholder(text: str) -> bool:
    return text.startswith(_MEDIA_PLACEHOLDERS) or text.endswith("<image>")


def _is_logged(call: Call) -> bool:
    """Tell whether a call is one request to a server, and not a dataset's whole conversation."""
    return not call.is_conversation or bool(call.response)


def _opening(call: Call, messages: list[Object]) -> bytes:
    if _is_logged(call) or call.shape == Preference.name:
        return sides.first_question(messages)
    return sides.first_exchange(messages)
