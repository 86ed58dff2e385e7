"""This module sorts the parts of any API's or dataset's message into OpenAI's fields."""

import base64
from collections.abc import Callable
from typing import Any

from tokmill.calls.content.media import image_part, media_part, without_media
from tokmill.calls.json_values import Object, compact, parsed, present_fields

TEXT_PARTS = ("text", "input_text", "output_text", "refusal")
AUDIO_PARTS = ("input_audio", "output_audio", "audio")
FILE_PARTS = ("file", "input_file", "document", "video", "video_url")

_TEXT_KEYS = ("text", "refusal", "value", "content")
_IMAGE_KEYS = ("url", "image", "image_url", "path", "data", "bytes", "file_id")
_THOUGHT_KEYS = (
    *("type", "thought", "thinking", "reasoningText", *_TEXT_KEYS),
    *("signature", "thoughtSignature", "thought_signature", "cache_control"),
)
_CALL_KEYS = (
    *("type", "id", "toolUseId", "toolCallId", "name", "toolName", "input", "args", "arguments"),
    *("function", "thoughtSignature", "thought_signature"),
)
_RESULT_KEYS = (
    *("type", "role", "id", "tool_use_id", "toolUseId", "toolCallId", "name", "toolName"),
    *("content", "response", "result", "output", "value", "text", "parts"),
)
# Gemini's and Bedrock's parts have no `type`, but one of these keys, whose value is the part.
_TYPES_BY_KEY = {
    **dict.fromkeys(("functionCall", "function_call", "toolUse"), "tool_use"),
    **dict.fromkeys(("functionResponse", "function_response", "toolResult"), "tool_result"),
    **dict.fromkeys(("inlineData", "inline_data", "fileData", "file_data"), "blob"),
    "reasoningContent": "thinking",
    "cachePoint": "cache_point",
    **{name: name for name in ("image", "document", "video", "audio")},
}


class SortedParts:
    """This holds the parts of one message by kind. Each tool result is a message of its own."""

    def __init__(self, parts: list[Any], what: str) -> None:
        self._what = what
        self.content: list[Object] = []
        self.calls: list[Object] = []
        self.results: list[Object] = []
        self.thoughts: list[str] = []
        self._thought_parts: list[Object] = []
        for item in parts:
            part = _with_type(item, f"a part of {what}")
            if part.get("builtin") is True:  # Pydantic AI marks so a tool that the server runs.
                part = part | {"type": f"server_{part.get('type')}"}
            add = _ADDERS.get(str(part.get("type")), SortedParts._add_unknown)
            add(self, part)

    @property
    def thought_parts(self) -> list[Object]:
        """Return the thoughts as parts, if any has a key beside its text, such as a mask."""
        return self._thought_parts if any(len(part) > 1 for part in self._thought_parts) else []

    def _add_unknown(self, part: Object) -> None:
        self.content += with_media_apart(part)

    def _add_unchanged(self, part: Object) -> None:
        self.content.append(part)

    def _add_image(self, part: Object) -> None:
        """Look for the image's bytes anywhere in the part, and else for its address."""
        media: list[Object] = []
        without_media(part, media)
        images = [found["image_url"] for found in media if "image_url" in found]
        if images:
            url = images[0]["url"]
        elif isinstance(part.get("source"), dict):
            url = _first(part["source"], *_IMAGE_KEYS)
        else:
            url = _first(part, *_IMAGE_KEYS)
        self.content.append(image_part(url, part.get("detail")) | _cache_mark(part))

    def _add_text(self, part: Object) -> None:
        text = _first(part, *_TEXT_KEYS)
        if part.get("thought") is True:
            self._add_thoughts([str(text)], part)
        elif "text" in part:
            self.content.append(part)
        else:
            self.content.append(part | {"text": text})

    def _add_thought(self, part: Object) -> None:
        thought = _first(part, "thinking", "reasoningText", *_TEXT_KEYS)
        pieces = thought if isinstance(thought, list) else [thought]
        texts = [piece.get("text") if isinstance(piece, dict) else piece for piece in pieces]
        is_readable = all(isinstance(text, str) for text in texts)
        if is_readable and (any(texts) or not part.get("summary")):
            self._add_thoughts(list(map(str, texts)), part)
        elif part.get("summary") or part.get("reasoning"):  # see `with_readable_reasoning`
            self.content.append(_others(part, _THOUGHT_KEYS) | {"type": "reasoning"})
        else:  # it is encrypted
            self.content.append({"type": "reasoning"})

    def _add_thoughts(self, texts: list[str], part: Object) -> None:
        self.thoughts += texts
        self._thought_parts += ({"text": text} | _others(part, _THOUGHT_KEYS) for text in texts)

    def _add_call(self, part: Object) -> None:
        if "value" in part and "name" not in part:  # the whole call is in `value`, perhaps as JSON
            what = f"a tool call of {self._what}"
            part = _others(part, ("value",)) | present_fields(parsed(part["value"], what), what)
        arguments = _first(part, "input", "args", "arguments")
        call = {
            "id": _first(part, "id", "toolUseId", "toolCallId"),
            "type": "function",
            "function": {
                "name": _first(part, "name", "toolName"),
                "arguments": {} if arguments is None else arguments,
            },
        }
        self.calls.append(call | _others(part, _CALL_KEYS))

    def _add_result(self, part: Object) -> None:
        result = {"role": "tool", "content": self._content_of_result(part)}
        result |= _others(part, _RESULT_KEYS)
        call_id = _first(part, "tool_use_id", "toolUseId", "toolCallId", "id")
        if call_id is not None:
            result["tool_call_id"] = call_id
        if "name" in part:
            result["name"] = part["name"]
        self.results.append(result)

    def _content_of_result(self, part: Object) -> str | list[Object]:
        value = _first(part, "content", "response", "result", "output", "value", "text")
        if isinstance(value, str):
            return value
        if "content" in part and isinstance(value, list):
            return SortedParts(value, f"a tool result of {self._what}").content
        # Any other value reaches the model as JSON, apart from its images and files.
        media: list[Object] = []
        text = "" if value is None else compact(without_media(value, media))
        without_media(part.get("parts"), media)  # Gemini has them there
        return [{"type": "text", "text": text}, *media] if media else text

    def _add_blob(self, part: Object) -> None:
        mime_type = str(_first(part, "mimeType", "mime_type"))
        kind = mime_type.partition("/")[0]
        if kind != "image":
            self.content.append(media_part(kind))
            return
        data = _first(part, "data", "content")
        if isinstance(data, bytes):
            data = base64.b64encode(data).decode()
        url = f"data:{mime_type};base64,{data}" if data else _first(part, "fileUri", "file_uri")
        self.content.append(image_part(url))

    def _add_uri(self, part: Object) -> None:
        """Read OpenTelemetry's part for a file that is given by its address."""
        kind = str(_first(part, "modality", "mime_type")).partition("/")[0]
        self.content.append(image_part(part.get("uri")) if kind == "image" else media_part(kind))

    def _add_cache_point(self, part: Object) -> None:
        """Mark the part before this one, as Anthropic's `cache_control` would."""
        if earlier := self.content or self.calls or self.results:
            earlier[-1]["cache_control"] = part | {"type": "ephemeral"}


_ADDERS: dict[str, Callable[[SortedParts, Object], None]] = {
    **dict.fromkeys(TEXT_PARTS, SortedParts._add_text),
    **dict.fromkeys(("thinking", "redacted_thinking", "reasoning"), SortedParts._add_thought),
    **dict.fromkeys(("tool_use", "tool_call", "tool-call"), SortedParts._add_call),
    **dict.fromkeys(("tool_result", "tool_call_response", "tool-result"), SortedParts._add_result),
    **dict.fromkeys(("image_url", "input_image"), SortedParts._add_unchanged),
    **dict.fromkeys((*AUDIO_PARTS, *FILE_PARTS), SortedParts._add_unchanged),
    "image": SortedParts._add_image,
    "blob": SortedParts._add_blob,
    "uri": SortedParts._add_uri,
    "Microsoft.Extensions.AI.TextReasoningContent": SortedParts._add_thought,
    "cache_point": SortedParts._add_cache_point,
}


def with_media_apart(part: Object) -> list[Object]:
    """Return a part of an unknown type without its images and files, and then a part for each."""
    media: list[Object] = []
    stripped = without_media(part, media)
    return [stripped, *media]


def _with_type(item: Any, what: str) -> Object:
    """Return an item of a message's content as a part that has a `type`, if one can be told."""
    if isinstance(item, str):
        return {"type": "text", "text": item}
    part = present_fields(item, what)
    if "type" in part:
        return part
    if "text" in part:
        return part | {"type": "text"}
    if "json" in part:
        return _others(part, ("json",)) | {"type": "text", "text": compact(part["json"])}
    for key, value in part.items():
        if key in _TYPES_BY_KEY and isinstance(value, dict):
            fields = _others(part, (key,)) | present_fields(value, what)
            return fields | {"type": _TYPES_BY_KEY[key]}
    return part


def _first(part: Object, *keys: str) -> Any:
    """Return the value of the first of these keys that the part has, even if that is empty."""
    for key in keys:
        if key in part:
            return part[key]
    return None


def _others(part: Object, read_keys: tuple[str, ...]) -> Object:
    """Return the fields that were not read. They are kept, since one may be a mask or a text."""
    return {key: value for key, value in part.items() if key not in read_keys}


def _cache_mark(part: Object) -> Object:
    return {"cache_control": part["cache_control"]} if "cache_control" in part else {}
