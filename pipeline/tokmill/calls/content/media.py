"""This module finds the images and files inside JSON values, so that none is taken for text."""

import base64
import re
from typing import Any

from tokmill.calls.json_values import Object

IMAGE_PARTS = ("image_url", "input_image", "image")

# This matches a data URL, or bare base64 that starts as a PNG, JPEG, GIF or WebP image does, or
# else as a PDF or another RIFF file does.
_ENCODED_FILE = re.compile(
    r"data:(?P<kind>\w+)/[^,\s]{1,200};base64,"
    r"|(?=[\w+/]{48})(?:(?P<image>iVBORw0KGgo|/9j/|R0lGOD|UklGR[\w+/]{7}V0VCU)|JVBERi0|UklGR)"
)


def image_part(url: Any, detail: Any = None) -> Object:
    image = {"url": url}
    if detail:
        image["detail"] = detail
    return {"type": "image_url", "image_url": image}


def media_part(kind: str) -> Object:
    """Return the part for a file that is no image, given the first half of its MIME type."""
    return {"type": "audio" if kind == "audio" else "file"}


def without_media(value: Any, found: list[Object]) -> Any:
    """Return a copy with empty text in place of each image or file. Add their parts to `found`."""
    if isinstance(value, list):
        return [without_media(item, found) for item in value]
    if isinstance(value, dict):
        return {key: without_media(item, found) for key, item in value.items()}
    text = base64.b64encode(value).decode() if isinstance(value, bytes) else value
    match = _ENCODED_FILE.match(text) if isinstance(text, str) else None
    if not match:
        return value
    if match["kind"] == "image":
        found.append(image_part(text))
    elif match["image"]:
        found.append(image_part(f"data:image/*;base64,{text}"))
    else:
        found.append(media_part(match["kind"]))
    return ""
