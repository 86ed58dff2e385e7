"""Images and files inside JSON values. Their bytes are never counted as text."""

import base64
import re
from typing import Any

from tokmill.calls.json_values import Object

IMAGE_PARTS = ("image_url", "input_image", "image")

# A data URL, or bare base64 that starts as a PNG, JPEG, GIF, WebP or PDF file does.
_ENCODED = re.compile(
    r"data:(?P<kind>\w+)/[^,\s]{1,200};base64,"
    r"|(?=[\w+/]{48})(?:(?P<image>iVBORw0KGgo|/9j/|R0lGOD|UklGR[\w+/]{7}V0VCU)|JVBERi0|UklGR)"
)


def image_part(url: Any, detail: Any = None) -> Object:
    return {"type": "image_url", "image_url": {"url": url} | ({"detail": detail} if detail else {})}


def media_part(kind: str) -> Object:
    return {"type": "audio" if kind == "audio" else "file"}


def without_media(value: Any, found: list[Object]) -> Any:
    """The value with no text in place of each image or file, which joins `found` as a part."""
    if isinstance(value, list):
        return [without_media(item, found) for item in value]
    if isinstance(value, dict):
        return {key: without_media(item, found) for key, item in value.items()}
    text = base64.b64encode(value).decode() if isinstance(value, bytes) else value
    if not (isinstance(text, str) and (encoded := _ENCODED.match(text))):
        return value
    if encoded["image"] or encoded["kind"] == "image":
        found.append(image_part(text if encoded["kind"] else f"data:image/*;base64,{text}"))
    else:
        found.append(media_part(encoded["kind"]))
    return ""
