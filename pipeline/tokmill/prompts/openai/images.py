"""This module counts an image by the rules of OpenAI's vision guide. It never opens a URL.

A model bills an image either by its large *tiles* or by its small *patches*.
"""

import base64
import io
import math
from fractions import Fraction

from tokmill.calls.json_values import Object
from tokmill.prompts.openai.families import OpenAiModel, Patches

Size = tuple[int, int]  # the width and the height, in pixels

_ASSUMED_SIZE = (1024, 1024)
_ASSUMED_TILE_TOKENS = (85, 170)  # for each image, and for each of its tiles
_TILE_SIDE = 512
_PATCH_SIDE = 32
# An image is shrunk to these limits before it is cut into tiles.
_MAX_LONG_SIDE = 2048
_MAX_SHORT_SIDE = 768
_DATA_SCHEME = "data:"


def image_tokens(part: Object, model: OpenAiModel, reasons: set[str]) -> int:
    # Chat Completions has an object under `image_url`, and Responses has the URL itself.
    source = part.get("image_url")
    fields = source if isinstance(source, dict) else {"url": source}
    url = fields.get("url")
    detail = str(fields.get("detail") or part.get("detail") or "auto").lower()
    if model.patches:
        return _patch_tokens(_image_size(url, reasons), detail, model.patches, reasons)

    if not model.tiles:
        reasons.add("guessed rule: images for this model")
    per_image, per_tile = model.tiles or _ASSUMED_TILE_TOKENS
    if detail == "low":
        return per_image
    return per_image + per_tile * _tile_count(_image_size(url, reasons))


def _image_size(url: object, reasons: set[str]) -> Size:
    """Return the size of an inline image. For any other, add a reason and assume a size."""
    if not isinstance(url, str) or url[: len(_DATA_SCHEME)].lower() != _DATA_SCHEME:
        reasons.add("image URL")
        return _ASSUMED_SIZE
    from PIL import GifImagePlugin, JpegImagePlugin, PngImagePlugin, WebPImagePlugin

    padded_base64 = url.partition(",")[2] + "=="  # Padding may be missing, and more is harmless.
    # `Image.open` would try every format, and would refuse a huge image, whose size alone we need.
    for read_header in (
        PngImagePlugin.PngImageFile,
        JpegImagePlugin.JpegImageFile,
        WebPImagePlugin.WebPImageFile,
        GifImagePlugin.GifImageFile,
    ):
        try:
            return read_header(io.BytesIO(base64.b64decode(padded_base64))).size
        except Exception:  # Each reader has errors of its own for what is not its format.
            continue
    reasons.add("unreadable image")
    return _ASSUMED_SIZE


def _tile_count(size: Size) -> int:
    size = _shrink(size, Fraction(_MAX_LONG_SIDE, max(size)))
    size = _shrink(size, Fraction(_MAX_SHORT_SIDE, min(size)))
    return _squares_to_cover(size, _TILE_SIDE)


def _patch_tokens(size: Size, detail: str, rule: Patches, reasons: set[str]) -> int:
    limits_by_detail = {"low": rule.low, "high": rule.high, "original": rule.original}
    max_side, max_patches = limits_by_detail.get(detail) or rule.auto
    fitted = _shrink(size, Fraction(max_side, max(size)))
    if _squares_to_cover(fitted, _PATCH_SIDE) > max_patches:
        fitted = _shrink_to_patches(fitted, max_patches)
    if rule.is_guess or fitted != size:
        reasons.add("guessed rule: image patches")
    patches = min(max_patches, _squares_to_cover(fitted, _PATCH_SIDE))
    exact_factor = Fraction(str(rule.factor))  # A float's error could round the product up.
    return math.ceil(patches * exact_factor) + rule.extra


def _shrink_to_patches(size: Size, patches: int) -> Size:
    """Shrink to the area of so many patches, and then until one side is a whole number of them."""
    width, height = size
    across = max(1, math.isqrt(patches * width // height))
    down = max(1, math.isqrt(patches * height // width))
    scale = _PATCH_SIDE * min(Fraction(across, width), Fraction(down, height))
    return _shrink(size, scale)


def _shrink(size: Size, scale: Fraction) -> Size:
    """Scale a size down. It is never scaled up, and keeps at least one pixel each way."""
    width, height = size
    scale = min(scale, Fraction(1))
    return max(1, int(width * scale)), max(1, int(height * scale))


def _squares_to_cover(size: Size, side: int) -> int:
    width, height = size
    return math.ceil(width / side) * math.ceil(height / side)
