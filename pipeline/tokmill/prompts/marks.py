"""This module puts marks around every text of a conversation.

A *passage* is one such text. Whatever a template does to a passage, its marks show whether the
passage was written, and where. They are ASCII, so that no escaping changes them.
"""

import enum
import functools
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tokmill.calls.content.conversations import REASONING
from tokmill.calls.content.reasoning import LISTS_OF_BLOCKS
from tokmill.calls.content.requests import RESULT_ROLES, Request, is_text
from tokmill.calls.json_values import Object
from tokmill.prompts.renderer import NO_MESSAGE, is_media

Stretch = tuple[int, int]  # the start and the end of some characters of a text

# These are the keys of a `Place` that are not a message's own.
CONTENT = "content"
THOUGHT = "reasoning_content"
CALLS = "tool_calls"
TOOLS = "tools"
DOCUMENTS = "documents"

OPENING = "^"
CLOSING = "$"


class Kind(enum.Enum):
    TEXT = enum.auto()
    REASONING = enum.auto()
    COPY_OF_REASONING = enum.auto()  # under another key, where a server repeats or sums it up
    CALL = enum.auto()  # the name of a tool call, or a key or a text among its arguments
    SPEAKER = enum.auto()  # the `name` of a message
    UNKNOWN = enum.auto()  # any text under a key that is not known
    TOOL = enum.auto()  # the name in a tool's definition
    TOOL_DETAIL = enum.auto()  # a description there


class Place(NamedTuple):
    """A place is where a text stands in a conversation."""

    message: int  # an index, or NO_MESSAGE for a tool's definition or a document
    key: str
    item: int = 0  # the index of the part, the call or the tool


class Passage(NamedTuple):
    kind: Kind
    place: Place
    text: str
    start: int = 0  # within the text at its place, if that was cut into several passages
    has_opening: bool = True  # Otherwise it has only its closing mark.


_REASONING_KEYS = (*REASONING, *LISTS_OF_BLOCKS)
# What is under these keys describes a message or a part. It is not what was said.
_METADATA_KEY = re.compile(
    r"(?:.*_)?(?:u?u?ids?|identifier|type|time|timestamp|date|model|signature|status|metadata|ip)"
    r"|(?:created|updated)(?:_at)?|(?:finish|stop)_reason|provider(?:_.*)?"
    r"|role|from|kind|meta|channel|phase|agent|source|lang|language|country|state|header|format"
    r"|cache_control|annotations|citations|logprobs|usage|detail|caller|encrypted_content"
)
_INNER_CAPITAL = re.compile(r"(?<=[a-z])(?=[A-Z])")
_JSON_STRING = re.compile(r'"((?:[^"\\]|\\.)*+)"(\s*:)?', re.DOTALL)
_REASONING_TAG = re.compile(r"think|thought|reason|channel", re.IGNORECASE)
_CLOSING_TAG = re.compile(r"^./|END_|^<channel\|>")


class MarkedConversation:
    """This is a copy of a conversation with marks around its passages, which are numbered.

    A message's text is cut into passages at each match of `markup`. Those are the tags that the
    template may look for, such as `</think>`, and so a mark must not hide them. The text at a place
    is also cut at the edges of its `ranges`.
    """

    def __init__(
        self,
        conversation: Request,
        prefix: str,
        markup: re.Pattern[str],
        ranges: Mapping[Place, Sequence[Stretch]],
    ) -> None:
        self.passages: list[Passage] = []
        self._prefix = prefix
        self._markup = markup
        self._ranges = ranges
        messages = list(itertools.starmap(self._message, enumerate(conversation.messages)))
        tools = list(itertools.starmap(self._tool, enumerate(conversation.tools)))
        keywords = dict(conversation.template_keywords)
        if isinstance(keywords.get(DOCUMENTS), list):
            keywords[DOCUMENTS] = [
                self._leaves(document, Kind.TEXT, Place(NO_MESSAGE, DOCUMENTS, item))
                for item, document in enumerate(keywords[DOCUMENTS])
            ]
        self.conversation = replace(
            conversation, messages=messages, tools=tools, template_keywords=keywords
        )

    def _message(self, index: int, message: Object) -> Object:
        role = message["role"]
        marked = dict(message)
        thought_key = key_of_thought(message)
        for key, value in message.items():
            if key == "role" or not value:
                continue
            if key == "content" or (key == "refusal" and not message.get("content")):
                marked[key] = self._content(value, index, role)
            elif key == thought_key and isinstance(value, str):
                marked[key] = self._prose(value, Kind.REASONING, Place(index, THOUGHT))
            elif key == thought_key:
                marked[key] = self._leaves(value, Kind.REASONING, Place(index, key))
            elif key in _REASONING_KEYS:
                marked[key] = self._leaves(value, Kind.COPY_OF_REASONING, Place(index, key))
            elif key == "tool_calls":
                marked[key] = [self._call(call, index, item) for item, call in enumerate(value)]
            elif key == "function_call":
                marked[key] = self._call(value, index, len(message.get("tool_calls", ())))
            elif key == "name":
                if role not in RESULT_ROLES:  # A result's name only repeats that of its call.
                    marked[key] = self._leaves(value, Kind.SPEAKER, Place(index, key))
            else:
                marked[key] = self._unknown(key, value, index)
        for key in REASONING:  # A template reads only one of the names of the same reasoning.
            if thought_key and message.get(key) == message[thought_key]:
                marked[key] = marked[thought_key]
        return marked

    def _content(self, content: Any, index: int, role: str) -> Any:
        if isinstance(content, list):
            return [
                self._part(part, Place(index, CONTENT, item), role)
                for item, part in enumerate(content)
            ]
        return self._prose(str(content), Kind.TEXT, Place(index, CONTENT), role)

    def _part(self, part: Object, place: Place, role: str) -> Object:
        if is_media(part):
            return part
        if part.get("type") == "reasoning":
            # It may be encrypted, and have no text. Its type then shows whether it was written.
            marked_type = {"type": self._wrap(part["type"], Kind.REASONING, place)}
            return dict(self._leaves(part, Kind.REASONING, place)) | marked_type
        if not is_text(part):
            return dict(self._leaves(part, Kind.TEXT, place))
        marked = {}
        for key, value in part.items():
            if key == "text" and isinstance(value, str):
                marked[key] = self._prose(value, Kind.TEXT, place, role)
            else:
                marked[key] = self._unknown(key, value, place.message)
        return marked

    def _call(self, call: Any, index: int, item: int) -> Any:
        if not isinstance(call, dict):
            return call
        place = Place(index, CALLS, item)
        marked = {}
        for key, value in call.items():
            if key in ("function", "custom"):
                marked[key] = self._call(value, index, item)
            elif key == "name":
                marked[key] = self._leaves(value, Kind.CALL, place)
            elif key in ("arguments", "input"):
                marked[key] = self._arguments(value, place)
            else:
                marked[key] = self._unknown(key, value, index)
        return marked

    def _arguments(self, value: Any, place: Place) -> Any:
        """Mark the keys too, since a call may have only numbers, which cannot be marked."""
        if isinstance(value, dict):
            return {
                self._key(str(key), place): self._argument(item, place)
                for key, item in value.items()
            }
        if not (isinstance(value, str) and value.lstrip().startswith(("{", "["))):
            return self._argument(value, place)

        def marked_string(match: re.Match[str]) -> str:
            text, colon = match.groups()
            if colon:
                return f'"{self._key(text, place)}"{colon}'
            return f'"{self._wrap(text, Kind.CALL, place)}"'

        return _JSON_STRING.sub(marked_string, value)

    def _argument(self, value: Any, place: Place) -> Any:
        if isinstance(value, str):
            return self._wrap(value, Kind.CALL, place)
        if isinstance(value, list):
            return [self._argument(item, place) for item in value]
        if isinstance(value, dict):
            return self._arguments(value, place)
        return value

    def _key(self, key: str, place: Place) -> str:
        """Give a key only a closing mark, so that a template which sorts keys keeps its order."""
        self.passages.append(Passage(Kind.CALL, place, key, has_opening=False))
        return f"{key}{self._prefix}{len(self.passages) - 1}{CLOSING}"

    def _tool(self, item: int, tool: Object) -> Object:
        place = Place(NO_MESSAGE, TOOLS, item)
        if tool.get("type") != "function":  # such as a search that the server runs
            key = "name" if "name" in tool else "type"
            return tool | {key: self._wrap(str(tool.get(key)), Kind.TOOL, place)}
        function = self._descriptions(tool["function"], place)
        function["name"] = self._wrap(function["name"], Kind.TOOL, place)
        return tool | {"function": function}

    def _descriptions(self, schema: Any, place: Place) -> Any:
        if isinstance(schema, list):
            return [self._descriptions(item, place) for item in schema]
        if not isinstance(schema, dict):
            return schema
        marked = dict(schema)
        for key, value in schema.items():
            if not isinstance(value, str):
                marked[key] = self._descriptions(value, place)
            elif key == "description":
                marked[key] = self._wrap(value, Kind.TOOL_DETAIL, place)
        return marked

    def _unknown(self, key: str, value: Any, index: int) -> Any:
        if _is_metadata(key):
            return value
        return self._leaves(value, Kind.UNKNOWN, Place(index, key))

    def _leaves(self, value: Any, kind: Kind, place: Place) -> Any:
        """Mark every text in a value of any form."""
        if isinstance(value, str):
            return self._wrap(value, kind, place)
        if isinstance(value, list):
            return [self._leaves(item, kind, place) for item in value]
        if isinstance(value, dict):
            return {
                key: item if _is_metadata(key) else self._leaves(item, kind, place)
                for key, item in value.items()
            }
        return value

    def _prose(self, text: str, kind: Kind, place: Place, role: str = "") -> str:
        """Mark a message's text. What the assistant has between tags for thinking is reasoning."""
        is_thinking = role == "assistant" and self._starts_in_reasoning(text)
        marked = []
        for start, end, is_tag in pieces_of(text, self._markup, self._ranges.get(place, ())):
            piece = text[start:end]
            if not is_tag:
                piece = self._wrap(piece, Kind.REASONING if is_thinking else kind, place, start)
            elif role == "assistant" and _REASONING_TAG.search(piece):
                is_thinking = not _CLOSING_TAG.search(piece)
            marked.append(piece)
        return "".join(marked)

    def _starts_in_reasoning(self, text: str) -> bool:
        """Some models' prompts open the reasoning, so that their replies only close it.

        A tag in the middle of a sentence is only spoken of, and closes nothing.
        """
        for tag in self._markup.finditer(text):
            if _REASONING_TAG.search(tag.group()):
                follows_word = text.endswith((" ", "`", "'", '"'), 0, tag.start())
                is_in_sentence = follows_word and not text.startswith("\n", tag.end())
                return bool(_CLOSING_TAG.search(tag.group())) and not is_in_sentence
        return False

    def _wrap(self, text: str, kind: Kind, place: Place, start: int = 0) -> str:
        """Put the marks inside any white space around a text, which a template may trim."""
        words = text.strip()
        if not words:
            return text
        indent = len(text) - len(text.lstrip())
        mark = f"{self._prefix}{len(self.passages)}"
        self.passages.append(Passage(kind, place, words, start + indent))
        return f"{text[:indent]}{mark}{OPENING}{words}{mark}{CLOSING}{text[indent + len(words) :]}"


def key_of_thought(message: Object) -> str | None:
    """Return the first of the names of reasoning under which a message has any."""
    return next((key for key in REASONING if message.get(key)), None)


def pieces_of(
    text: str, markup: re.Pattern[str], ranges: Sequence[Stretch]
) -> Iterator[tuple[int, int, bool]]:
    """Cut a text at its tags, and elsewhere at the edges of the ranges.

    Yield each piece's start and end, and whether it is a tag.
    """
    tag_ends = {tag.start(): tag.end() for tag in markup.finditer(text)}
    edges = sorted({0, len(text), *tag_ends, *tag_ends.values(), *itertools.chain(*ranges)})
    done = 0
    for start, end in itertools.pairwise(edges):
        if start >= done:  # Otherwise this edge lies within a tag.
            done = tag_ends.get(start, end)
            yield start, done, start in tag_ends


@functools.lru_cache(maxsize=1024)
def _is_metadata(key: object) -> bool:
    snake_case = _INNER_CAPITAL.sub("_", str(key)).lower()
    return bool(_METADATA_KEY.fullmatch(snake_case))
