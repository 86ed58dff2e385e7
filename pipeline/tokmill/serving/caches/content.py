"""A hosted model's prompt as ids that are equal where its content is.

The ids that the provider uses are not public. Here text has a public tokenizer's ids, and frames
and media have negative ones, in about the numbers that they are billed at.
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

MARKERS = ("cache_control", "prompt_cache_breakpoint")

_START, _SEPARATOR, _END, _FILLER = -1, -2, -3, -4


class Block(NamedTuple):
    """A tool, or a part of a message: the unit that a breakpoint can follow."""

    ids: I32
    marker: Object | None = None
    run: str = ""  # neighbours with the same name here are one position to Anthropic's look-back


class Placed(NamedTuple):
    part: str  # a renderer's Part, or "settings"
    message: int
    block: Block


def stand_in(value: Any) -> int:
    """A negative id for a value that has no tokens."""
    digest = hashlib.blake2b(repr(value).encode(), digest_size=4).digest()
    return -1 - (int.from_bytes(digest) >> 1)


def unmarked(value: Object) -> Object:
    return {key: item for key, item in value.items() if key not in MARKERS}


class Content:
    def __init__(self, renderer: Renderer) -> None:
        """The renderer gives the tokenizer, and the tokens of an image."""
        self._renderer = renderer
        self.asking = Placed("framing", NO_MESSAGE, Block(self._ids(*self._header("assistant"))))

    def blocks(self, request: Request, settings: list[Any]) -> Iterator[Placed]:
        """Tools, system messages, whichever `settings` spoil all that follows them, and turns."""
        for block in derived(request.tools, self, self._of_tools):
            yield Placed("tools", NO_MESSAGE, block)
        if request.json_schema:
            yield Placed("tools", NO_MESSAGE, self._block(compact(request.json_schema)))
        first_turn = request.system_messages()
        for place, message in enumerate(request.messages):
            if place == first_turn and any(settings):
                yield Placed("settings", NO_MESSAGE, Block(self._ids(stand_in(settings))))
            part = part_of(request, place)
            for block in derived(message, self, self._of_message):
                yield Placed(part, place, block)

    def reply(self, message: Object) -> I32:
        ids = np.concatenate([block.ids for block in derived(message, self, self._of_message)])
        return ids[len(self.asking.block.ids) :]

    def _of_tools(self, tools: list[Object]) -> list[Block]:
        blocks = []
        for tool in tools:
            definition = tool.get("function", tool)
            if not (tool | definition).get("defer_loading"):  # which keeps it out of the prompt
                blocks.append(self._block(compact(unmarked(definition)), tool | definition))
        return blocks

    def _of_message(self, message: Object) -> list[Block]:
        thought = reasoning_of(message)
        blocks = [self._block(str(thought))] if thought else []
        blocks += map(self._of_part, parts_of(message))
        listed: list[Object] = [*message.get("tool_calls", ()), {}]  # a legacy call comes last
        for call, fields in zip(calls_of(message), listed, strict=False):
            block = self._block(f"{call.name}({call.arguments})", fields)
            blocks.append(block._replace(run="calls"))
        blocks = blocks or [self._block("")]
        if message["role"] in RESULT_ROLES:
            blocks = [block._replace(run="results") for block in blocks]
        header = self._header(message["role"])
        header += self._encoded(str(message.get("name", "")))
        blocks[0] = blocks[0]._replace(ids=np.concatenate([self._ids(*header), blocks[0].ids]))
        blocks[-1] = blocks[-1]._replace(marker=blocks[-1].marker or _marker_of(message))
        return blocks

    def _of_part(self, part: Object) -> Block:
        if is_text(part):
            return self._block(str(part["text"]), part)
        if part.get("type") in IMAGE_PARTS:
            ids = [_FILLER] * self._renderer.part_tokens(part, set())
        else:
            ids = self._encoded(compact(without_media(unmarked(part), [])))
        return Block(self._ids(stand_in(unmarked(part)), *ids, _END), _marker_of(part))

    def _block(self, text: str, fields: Object | None = None) -> Block:
        return Block(self._ids(*self._encoded(text), _END), _marker_of(fields or {}))

    def _header(self, role: str) -> list[int]:
        return [_START, stand_in(role), _SEPARATOR]

    def _encoded(self, text: str) -> list[int]:
        return self._renderer.encoding.encode_ordinary(text)

    @staticmethod
    def _ids(*ids: int) -> I32:
        return np.array(ids, np.int32)


def _marker_of(fields: Object) -> Object | None:
    marker = next(filter(None, map(fields.get, MARKERS)), None)
    return marker if marker is None or isinstance(marker, dict) else {"type": marker}
