"""This module takes the masks out of a conversation, and notes what each one is about."""

import itertools
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from tokmill.calls.content.masks import ROW, Mask, is_mask, mask_of, without_masks
from tokmill.calls.content.requests import Request, indices_of_replies, is_text, parts_of
from tokmill.calls.json_values import Object, expect, parsed_if_json, shown
from tokmill.prompts.marks import CALLS, CONTENT, THOUGHT, Place, Stretch, key_of_thought

# Axolotl lists the characters to learn under these keys. Each has the key of its text here.
_OFFSET_KEYS = {
    "train_detail": CONTENT,
    "training_detail": CONTENT,
    "reasoning_training_detail": THOUGHT,
}
_THOUGHT_PARTS = "reasoning_parts"  # The reader keeps them here if any has a key of its own.
_USUAL_KEYS = {"role", "content", THOUGHT, "tool_calls", "tool_call_id"}
_USUAL_KEYS_OF_CALLS = {"id", "type", "function", "name", "arguments"}
_KEYS_OF_TEXT = ("type", "text", "value", "content")


class UnmaskedConversation:
    """This is a conversation as its template is to see it, and what its masks said.

    `row` has the columns of its row that may be masks. The `ignored` keys are dropped unread.
    Raise ValueError for a mask that is not understood.
    """

    def __init__(self, conversation: Request, row: Object, ignored: Collection[str]) -> None:
        self.row_mask = Mask.NONE
        self.message_masks: dict[int, Mask] = {}  # by index, for the messages that have one
        self.ranges: dict[Place, list[Stretch]] = {}  # the masked characters of each text
        self.masked_calls: set[Place] = set()
        self.has_weights = False  # some mask is neither 0 nor 1
        self._ignored = ignored

        if row:
            self._read_row(row, conversation.messages)
        if ignored and conversation.template_keywords:
            keywords = self._without_ignored(conversation.template_keywords)
            conversation = replace(conversation, template_keywords=keywords)
        self.conversation = conversation
        if ignored or not all(map(_cannot_have_masks, conversation.messages)):
            messages = itertools.starmap(self._message, enumerate(conversation.messages))
            self.conversation = replace(conversation, messages=list(messages))

    def is_masked(self, index: int) -> bool:
        return max(self.row_mask, self.message_masks.get(index, Mask.NONE)) >= Mask.SKIP

    def _read_row(self, row: Object, messages: list[Object]) -> None:
        for key, cell in row.items():
            value = parsed_if_json(cell)
            if is_mask(key) and isinstance(value, list) and value:
                self._read_list(key, value, messages)
            else:
                self.row_mask = max(self.row_mask, self._mask({key: value}, ROW))

    def _read_list(self, key: str, values: list[Any], messages: list[Object]) -> None:
        """Read a row's mask that has a value for each message, or for each of the assistant's."""
        replies = indices_of_replies(messages)
        if len(values) not in (len(messages), len(replies)):
            raise ValueError(
                f"the mask {shown(key)} has {len(values):,} values, for {len(messages):,} messages "
                f"of which {len(replies):,} are the assistant's. If it is no mask, give "
                f"--ignore-key {shown(key)}"
            )
        indices = replies if len(values) == len(replies) else range(len(messages))
        for index, value in zip(indices, values, strict=True):
            self._note(index, self._mask({key: value}, ROW))

    def _mask(self, fields: Object, what: str) -> Mask:
        mask = mask_of(fields, what)
        if mask is Mask.WEIGHTED:
            self.has_weights = True
        return mask

    def _note(self, index: int, mask: Mask) -> None:
        if mask > self.message_masks.get(index, Mask.NONE):
            self.message_masks[index] = mask

    def _take_mask(self, fields: Object, what: str) -> tuple[Object, Mask]:
        """Return a copy of some fields with no masks and no ignored keys, and their mask."""
        kept = self._without_ignored(fields)
        return without_masks(kept), self._mask(kept, what)

    def _without_ignored(self, fields: Object) -> Object:
        return {key: value for key, value in fields.items() if key not in self._ignored}

    def _message(self, index: int, given: Object) -> Object:
        if _cannot_have_masks(given) and not self._ignored:
            return given
        what = f"message {index + 1}"
        other_fields = {key: value for key, value in given.items() if key not in _OFFSET_KEYS}
        message, mask = self._take_mask(other_fields, what)
        self._note(index, mask)

        # Each thing that the message says adds its own mask here.
        inner_masks = self._join_thoughts(message, index)
        if isinstance(message.get("content"), list):
            inner_masks += self._join_parts(message, index)
        elif message.get("content"):
            inner_masks.append(Mask.NONE)
        if message.get("tool_calls"):
            inner_masks += self._read_calls(message, index)
        if inner_masks and (min(inner_masks) >= Mask.SKIP or message["role"] != "assistant"):
            self._note(index, min(inner_masks))

        for key in _OFFSET_KEYS:
            if given.get(key) and key not in self._ignored:
                self._read_offsets(key, given[key], message, index)
        return message

    def _join_thoughts(self, message: Object, index: int) -> list[Mask]:
        """Make one text of reasoning that is given as a list of parts."""
        key = key_of_thought(message)
        if key is None:
            return []
        items = message.pop(_THOUGHT_PARTS, message[key])
        if not isinstance(items, list):
            return [Mask.NONE]
        parts = [item if isinstance(item, dict) else {"text": item} for item in items]
        if not all(isinstance(part.get("text"), str) for part in parts):
            return [Mask.NONE]
        what = f"a part of the reasoning in message {index + 1}"
        masked_parts = [self._take_mask(part, what) for part in parts]
        joined = self._joined(masked_parts, Place(index, THOUGHT))
        message[key] = joined.pop("text")
        message[_THOUGHT_PARTS] = joined  # Any text under its other keys is still to be checked.
        return [mask for _, mask in masked_parts]

    def _join_parts(self, message: Object, index: int) -> list[Mask]:
        """Parts that have masks are pieces of one text, so nothing is put between them."""
        masked_parts = [
            self._take_mask(part, f"part {number} of message {index + 1}")
            for number, part in enumerate(message["content"], 1)
        ]
        masks = [mask for _, mask in masked_parts]
        if not any(masks):
            message["content"] = [part for part, _ in masked_parts]
            return masks

        content: list[Object] = []
        for is_run_of_text, run in itertools.groupby(masked_parts, lambda pair: is_text(pair[0])):
            if is_run_of_text:
                content.append(self._joined(list(run), Place(index, CONTENT, len(content))))
            else:
                content += (part for part, _ in run)
        message["content"] = content
        return masks

    def _joined(self, masked_parts: list[tuple[Object, Mask]], place: Place) -> Object:
        joined: Object = {"type": "text"}
        texts = []
        start = 0
        for part, mask in masked_parts:
            text = expect(part.get("text"), str, "the text of a part")
            end = start + len(text)
            if mask >= Mask.SKIP:
                self.ranges.setdefault(place, []).append((start, end))
            joined |= {key: value for key, value in part.items() if key not in _KEYS_OF_TEXT}
            texts.append(text)
            start = end
        return joined | {"text": "".join(texts)}

    def _read_calls(self, message: Object, index: int) -> list[Mask]:
        calls = []
        masks = []
        for item, given in enumerate(message["tool_calls"]):
            what = f"tool call {item + 1} of message {index + 1}"
            call, mask = self._take_mask(given, what)
            if isinstance(call.get("function"), dict):
                call["function"], inner_mask = self._take_mask(call["function"], what)
                mask = max(mask, inner_mask)
            if mask >= Mask.SKIP:
                self.masked_calls.add(Place(index, CALLS, item))
            calls.append(call)
            masks.append(mask)
        message["tool_calls"] = calls
        return masks

    def _read_offsets(self, key: str, value: Any, message: Object, index: int) -> None:
        """Mask all of a text but the listed characters. A listed range includes its end."""
        what = f"{key} of message {index + 1}"
        place = Place(index, _OFFSET_KEYS[key])
        text = text_at(place, message)
        has_several = place.key == CONTENT and len(parts_of(message)) > 1
        if has_several or not isinstance(text, str):
            raise ValueError(f"{what} counts the characters of a text, and there is not just one")

        is_learnt = bytearray(len(text))
        details = expect(parsed_if_json(value), list, what)
        # Where ranges overlap, the masked one holds, and so is applied last.
        for mask, start, end in sorted(self._detail(detail, what) for detail in details):
            is_learnt[start:end] = bytes([mask < Mask.SKIP]) * len(is_learnt[start:end])
        start = 0
        for is_run_learnt, run in itertools.groupby(is_learnt):
            end = start + len(list(run))
            if not is_run_learnt:
                self.ranges.setdefault(place, []).append((start, end))
            start = end

    def _detail(self, detail: Any, what: str) -> tuple[Mask, int, int]:
        fields = expect(detail, dict, f"an item of {what}")
        first = fields.get("begin_offset")
        last = fields.get("end_offset")
        mask = self._mask(fields, what)
        if not (type(first) is int and type(last) is int and 0 <= first <= last and mask):
            raise ValueError(f"an item of {what} needs begin_offset, end_offset and train")
        return mask, first, last + 1


def _cannot_have_masks(message: Object) -> bool:
    """Tell quickly that a message has no place for a mask, as most have none."""
    if type(message.get("content", "")) is not str or not message.keys() <= _USUAL_KEYS:
        return False
    if type(message.get(THOUGHT, "")) is not str:
        return False
    for call in message.get("tool_calls", ()):
        if not {*call, *call.get("function", ())} <= _USUAL_KEYS_OF_CALLS:
            return False
    return True


def text_at(place: Place, message: Object) -> Any:
    """Return the reasoning or the text part at a place in a message, if there is one."""
    if place.key == THOUGHT:
        return message.get(key_of_thought(message) or THOUGHT)
    parts = parts_of(message)
    return parts[place.item].get("text") if parts else None
