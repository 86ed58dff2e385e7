"""This module turns a hosted model's prompt into ids that are equal where its content is equal.

The ids that the provider uses are not public. Here text has a public tokenizer's ids. Framing and
media have negative ids, about as many as the tokens that they are billed as.
"""

import hashlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tokmill.base.array_types import I32
from tokmill.calls.content.conversations import reasoning_of
from tokmill.calls.content.media import IMAGE_PARTS, without_media
from tokmill.calls.content.requests import RESULT_ROLES, Request, calls_of, is_text, parts_of
from tokmill.calls.content.shared_parts import derived
from tokmill.calls.json_values import Object, compact
from tokmill.prompts.renderer import NO_MESSAGE, Renderer, part_of

# These keys ask for a cache breakpoint after the tool, message or part that has them.
MARKERS = ("cache_control", "prompt_cache_breakpoint")

_MESSAGE_START = -1
_HEADER_END = -2
_BLOCK_END = -3
_IMAGE_TOKEN = -4


class ContentBlock(NamedTuple):
    """A block is a tool or a part of a message. A breakpoint can stand only after a block."""

    ids: I32
    marker: Object | None = None  # the request's marker, if it asks for a breakpoint here
    # Anthropic's look-back counts neighbours that have the same name here as one position.
    run: str = ""


class PromptBlock(NamedTuple):
    """This is a block together with where it stands in its prompt."""

    part: str  # a renderer's Part, or "settings"
    message: int  # the index of its message, or NO_MESSAGE
    block: ContentBlock


def stand_in(value: Any) -> int:
    """Return a negative id for a value that has no tokens. Equal values get the same id."""
    digest = hashlib.blake2b(repr(value).encode(), digest_size=4).digest()
    return -1 - (int.from_bytes(digest) >> 1)


def without_markers(value: Object) -> Object:
    """Return the object without its cache markers, which are no part of the content."""
    return {key: item for key, item in value.items() if key not in MARKERS}


class Content:
    """A `Content` cuts the requests and replies of one model into blocks of ids.

    The renderer gives the tokenizer, and the number of tokens in an image.
    """

    def __init__(self, renderer: Renderer) -> None:
        self._renderer = renderer
        # Every prompt ends with this block, the header of the reply that it asks for.
        header_block = ContentBlock(_as_ids(_header("assistant")))
        self.reply_header = PromptBlock("framing", NO_MESSAGE, header_block)

    def blocks(self, request: Request, settings: list[Any]) -> Iterator[PromptBlock]:
        """Yield the blocks of the tools, the system messages, the settings and the turns.

        The settings stand before the turns, since a change in them spoils every cached turn.
        """
        for block in derived(request.tools, self, self._tool_blocks):
            yield PromptBlock("tools", NO_MESSAGE, block)
        if request.json_schema:
            yield PromptBlock("tools", NO_MESSAGE, self._text_block(compact(request.json_schema)))
        first_turn = request.system_messages()
        for index, message in enumerate(request.messages):
            if index == first_turn and any(settings):
                settings_block = ContentBlock(_as_ids([stand_in(settings)]))
                yield PromptBlock("settings", NO_MESSAGE, settings_block)
            part = part_of(request, index)
            for block in derived(message, self, self._message_blocks):
                yield PromptBlock(part, index, block)

    def reply(self, message: Object) -> I32:
        """Return the ids of a reply without its header, which the prompt already has."""
        blocks = derived(message, self, self._message_blocks)
        ids = np.concatenate([block.ids for block in blocks])
        return ids[len(self.reply_header.block.ids) :]

    def _tool_blocks(self, tools: list[Object]) -> list[ContentBlock]:
        blocks = []
        for tool in tools:
            definition = tool.get("function", tool)
            fields = tool | definition
            if fields.get("defer_loading"):  # A deferred tool is not in the prompt.
                continue
            blocks.append(
                self._text_block(compact(without_markers(definition)), _marker_of(fields))
            )
        return blocks

    def _message_blocks(self, message: Object) -> list[ContentBlock]:
        blocks = []
        if reasoning := reasoning_of(message):
            blocks.append(self._text_block(str(reasoning)))
        blocks.extend(map(self._part_block, parts_of(message)))
        # A legacy `function_call` comes after the listed calls, and has no marker.
        call_fields: list[Object] = [*message.get("tool_calls", ()), {}]
        for call, fields in zip(calls_of(message), call_fields, strict=False):
            block = self._text_block(f"{call.name}({call.arguments})", _marker_of(fields))
            blocks.append(block._replace(run="calls"))
        if not blocks:
            blocks.append(self._text_block(""))
        if message["role"] in RESULT_ROLES:
            blocks = [block._replace(run="results") for block in blocks]

        # The header goes into the first block, and the message's marker onto the last.
        header = _header(message["role"]) + self._encode(str(message.get("name", "")))
        blocks[0] = blocks[0]._replace(ids=np.concatenate([_as_ids(header), blocks[0].ids]))
        if not blocks[-1].marker:
            blocks[-1] = blocks[-1]._replace(marker=_marker_of(message))
        return blocks

    def _part_block(self, part: Object) -> ContentBlock:
        marker = _marker_of(part)
        if is_text(part):
            return self._text_block(str(part["text"]), marker)
        content = without_markers(part)
        if part.get("type") in IMAGE_PARTS:
            ids = [_IMAGE_TOKEN] * self._renderer.part_tokens(part, set())
        else:
            ids = self._encode(compact(without_media(content, [])))
        # The first id tells apart the parts whose media differ.
        return ContentBlock(_as_ids([stand_in(content), *ids, _BLOCK_END]), marker)

    def _text_block(self, text: str, marker: Object | None = None) -> ContentBlock:
        return ContentBlock(_as_ids([*self._encode(text), _BLOCK_END]), marker)

    def _encode(self, text: str) -> list[int]:
        return self._renderer.encoding.encode_ordinary(text)


def _header(role: str) -> list[int]:
    return [_MESSAGE_START, stand_in(role), _HEADER_END]


def _as_ids(ids: list[int]) -> I32:
    return np.array(ids, np.int32)


def _marker_of(fields: Object) -> Object | None:
    """Return the cache marker among these fields, if there is one, as an object."""
    for key in MARKERS:
        if marker := fields.get(key):
            return marker if isinstance(marker, dict) else {"type": marker}
    return None
