"""The tokens of an image, by the rules of OpenAI's vision guide. No URL is ever opened."""

import base64
import io
import math
from fractions import Fraction

from tokmill.calls.json_values import Object
from tokmill.prompts.openai.families import OpenAiModel, Patches

_ASSUMED_SIZE = (1024, 1024)
_ASSUMED_TILES = (85, 170)
_TILE, _PATCH = 512, 32


def image_tokens(part: Object, model: OpenAiModel, reasons: set[str]) -> int:
    source = part.get("image_url")
    fields = source if isinstance(source, dict) else {"url": source}
    detail = str(fields.get("detail") or part.get("detail") or "auto").lower()
    if model.patches:
        return _patch_tokens(_size(fields.get("url"), reasons), detail, model.patches, reasons)
    if not model.tiles:
        reasons.add("guessed rule: images for this model")
    base, per_tile = model.tiles or _ASSUMED_TILES
    return base if detail == "low" else base + per_tile * _tiles(*_size(fields.get("url"), reasons))


def _size(url: object, reasons: set[str]) -> tuple[int, int]:
    if not (isinstance(url, str) and url[:5].lower() == "data:"):
        reasons.add("image URL")
        return _ASSUMED_SIZE
    from PIL import GifImagePlugin, JpegImagePlugin, PngImagePlugin, WebPImagePlugin

    # `Image.open` would try every format, and refuse a large size that is only read here.
    for read_header in (
        PngImagePlugin.PngImageFile,
        JpegImagePlugin.JpegImageFile,
        WebPImagePlugin.WebPImageFile,
        GifImagePlugin.GifImageFile,
    ):
        try:
            return read_header(io.BytesIO(base64.b64decode(url.partition(",")[2] + "=="))).size
        except Exception:  # each reader has errors of its own for what is not its format
            continue
    reasons.add("unreadable image")
    return _ASSUMED_SIZE


def _tiles(width: int, height: int) -> int:
    width, height = _shrunk(width, height, Fraction(2048, max(width, height)))
    width, height = _shrunk(width, height, Fraction(768, min(width, height)))
    return _squares(width, height, _TILE)


def _patch_tokens(size: tuple[int, int], detail: str, rule: Patches, reasons: set[str]) -> int:
    by_detail = {"low": rule.low, "high": rule.high, "original": rule.original}
    longest, most = by_detail.get(detail) or rule.auto
    width, height = _shrunk(*size, Fraction(longest, max(size)))
    if _squares(width, height, _PATCH) > most:
        # Shrink to the area of that many patches, then until one side is a whole number of them.
        across = max(1, math.isqrt(most * width // height))
        down = max(1, math.isqrt(most * height // width))
        scale = _PATCH * min(Fraction(across, width), Fraction(down, height))
        width, height = _shrunk(width, height, scale)
    if rule.is_guess or (width, height) != size:
        reasons.add("guessed rule: image patches")
    patches = min(most, _squares(width, height, _PATCH))
    return math.ceil(patches * Fraction(str(rule.factor))) + rule.extra


def _shrunk(width: int, height: int, scale: Fraction) -> tuple[int, int]:
    scale = min(scale, Fraction(1))
    return max(1, int(width * scale)), max(1, int(height * scale))


def _squares(width: int, height: int, side: int) -> int:
    return -(-width // side) * -(-height // side)
