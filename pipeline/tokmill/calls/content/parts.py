"""The parts of a message, as each API and dataset spells them, sorted into OpenAI's fields."""

import base64
from collections.abc import Callable
from typing import Any

from tokmill.calls.content.media import image_part, media_part, without_media
from tokmill.calls.json_values import Object, compact, parsed, present_fields

TEXT_PARTS = ("text", "input_text", "output_text", "refusal")

AUDIO_PARTS = ("input_audio", "output_audio", "audio")
FILE_PARTS = ("file", "input_file", "document", "video", "video_url")

_TEXT_KEYS = ("text", "refusal", "value", "content")
# A part with no `type` has one of these keys, as Gemini's and Bedrock's do. Its value is the part.
_TAGS = {
    **dict.fromkeys(("functionCall", "function_call", "toolUse"), "tool_use"),
    **dict.fromkeys(("functionResponse", "function_response", "toolResult"), "tool_result"),
    **dict.fromkeys(("inlineData", "inline_data", "fileData", "file_data"), "blob"),
    "reasoningContent": "thinking",
    "cachePoint": "cache_point",
    **{name: name for name in ("image", "document", "video", "audio")},
}


class Parts:
    """The content of one message. Tool results are messages of their own."""

    def __init__(self, parts: list[Any], what: str) -> None:
        self._what = what
        self.content: list[Object] = []
        self.calls: list[Object] = []
        self.results: list[Object] = []
        self.thoughts: list[str] = []
        for item in parts:
            part = _typed(item, f"a part of {what}")
            _READERS.get(str(part.get("type")), Parts._other)(self, part)

    def _other(self, part: Object) -> None:
        self.content += with_media_apart(part)

    def _as_it_is(self, part: Object) -> None:
        self.content.append(part)

    def _image(self, part: Object) -> None:
        """Each API has the bytes, or the address, under a key of its own."""
        found: list[Object] = []
        without_media(part, found)
        source = part["source"] if isinstance(part.get("source"), dict) else part
        address = _first(source, "url", "image", "image_url", "path", "data", "bytes", "file_id")
        url = next((one["image_url"]["url"] for one in found if "image_url" in one), address)
        self.content.append(image_part(url, part.get("detail")) | _cache_mark(part))

    def _text(self, part: Object) -> None:
        text = _first(part, *_TEXT_KEYS)
        if part.get("thought") is True:
            self.thoughts.append(str(text))
        else:
            self.content.append(part if "text" in part else part | {"text": text})

    def _thought(self, part: Object) -> None:
        thought = _first(part, "thinking", "reasoningText", *_TEXT_KEYS)
        pieces = thought if isinstance(thought, list) else [thought]
        texts = [piece.get("text") if isinstance(piece, dict) else piece for piece in pieces]
        if all(isinstance(text, str) for text in texts):
            self.thoughts += map(str, texts)
        else:  # it is encrypted
            self.content.append({"type": "reasoning"})

    def _call(self, part: Object) -> None:
        if "value" in part and "name" not in part:
            what = f"a tool call of {self._what}"
            part = present_fields(parsed(part["value"], what), what)
        arguments = _first(part, "input", "args", "arguments")
        function = {
            "name": _first(part, "name", "toolName"),
            "arguments": {} if arguments is None else arguments,
        }
        call = {"id": _first(part, "id", "toolUseId", "toolCallId"), "type": "function"}
        self.calls.append(call | {"function": function} | _cache_mark(part))

    def _result(self, part: Object) -> None:
        given = _first(part, "content", "response", "result", "output")
        if "content" in part and isinstance(given, list):
            given = Parts(given, f"a tool result of {self._what}").content
        elif not isinstance(given, str):
            media: list[Object] = []
            given = "" if given is None else compact(without_media(given, media))
            without_media(part.get("parts"), media)  # where Gemini has them
            given = [{"type": "text", "text": given}, *media] if media else given
        result = {"role": "tool", "content": given} | _cache_mark(part)
        if (call_id := _first(part, "tool_use_id", "toolUseId", "toolCallId", "id")) is not None:
            result["tool_call_id"] = call_id
        self.results.append(result | ({"name": part["name"]} if "name" in part else {}))

    def _blob(self, part: Object) -> None:
        media = str(_first(part, "mimeType", "mime_type"))
        if (kind := media.partition("/")[0]) != "image":
            self.content.append(media_part(kind))
            return
        data = _first(part, "data", "content")
        if isinstance(data, bytes):
            data = base64.b64encode(data).decode()
        url = f"data:{media};base64,{data}" if data else _first(part, "fileUri", "file_uri")
        self.content.append(image_part(url))

    def _cache_point(self, part: Object) -> None:
        """It marks the part before it, as Anthropic's `cache_control` does."""
        for last in (self.content or self.calls or self.results)[-1:]:
            last["cache_control"] = part | {"type": "ephemeral"}


_READERS: dict[str, Callable[[Parts, Object], None]] = {
    **dict.fromkeys(TEXT_PARTS, Parts._text),
    **dict.fromkeys(("thinking", "redacted_thinking", "reasoning"), Parts._thought),
    **dict.fromkeys(("tool_use", "tool_call", "tool-call"), Parts._call),
    **dict.fromkeys(("tool_result", "tool_call_response", "tool-result"), Parts._result),
    **dict.fromkeys(("image_url", "input_image", *AUDIO_PARTS, *FILE_PARTS), Parts._as_it_is),
    "image": Parts._image,
    "blob": Parts._blob,
    "cache_point": Parts._cache_point,
}


def with_media_apart(part: Object) -> list[Object]:
    """A part of a kind that is not known, and then the images and files that it held."""
    media: list[Object] = []
    return [without_media(part, media), *media]


def _typed(item: Any, what: str) -> Object:
    if isinstance(item, str):
        return {"type": "text", "text": item}
    part = present_fields(item, what)
    if "type" in part:
        return part
    if "text" in part or "json" in part:
        return part | {"type": "text", "text": part.get("text", compact(part.get("json")))}
    tag = next((key for key in part if key in _TAGS and isinstance(part[key], dict)), None)
    return present_fields(part[tag], what) | {"type": _TAGS[tag]} if tag else part


def _first(part: Object, *keys: str) -> Any:
    return next((part[key] for key in keys if key in part), None)


def _cache_mark(part: Object) -> Object:
    return {"cache_control": part["cache_control"]} if "cache_control" in part else {}
