"""The published prices. genai-prices takes longer to load than a small job does to run, so its
table, and its answers for the usual names, are kept in the disk cache.
"""

import functools
import re
from importlib import metadata
from pathlib import Path

import msgspec

from tokmill.jit import disk_cache

# The table has no window for these. Google's pages for the models give this one.
_GEMINI_PRO = re.compile(r"google/gemini-(2\.5-pro|2\.5-flash-preview|3(\.1)?-pro-preview)")
_GEMINI_WINDOW = 1_048_576


class _Table(msgspec.Struct):
    prices: dict[str, str]
    keys: dict[str, str | None]
    windows: dict[str, int]
    url_patterns: dict[str, str]


@functools.cache
def published_source() -> str:
    return f"genai-prices {metadata.version('genai-prices')}"


def published_prices() -> dict[str, str]:
    """Packed periods by `provider/model`."""
    return _table().prices


def published_window(key: str) -> int | None:
    """The tokens that fit in a model's context."""
    return _table().windows.get(key) or (_GEMINI_WINDOW if _GEMINI_PRO.fullmatch(key) else None)


def provider_at(url: str) -> str | None:
    patterns = _table().url_patterns.items()
    return next((provider for provider, pattern in patterns if re.match(pattern, url)), None)


def provider_named(name: str) -> str | None:
    if name in _table().url_patterns:
        return name
    from tokmill.prices import genai_table

    return genai_table.provider_named(name)


def makers_key(name: str) -> str | None:
    if name in _table().keys:
        return _table().keys[name]
    from tokmill.prices import genai_table

    return genai_table.makers_key(name)


def key_at(provider: str, name: str) -> str | None:
    if (key := _table().keys.get(name)) and key.startswith(f"{provider}/"):
        return key
    from tokmill.prices import genai_table

    return genai_table.key_at(provider, name)


@functools.cache
def _table() -> _Table:
    code = disk_cache.source_hash(Path(__file__).parent)
    path = disk_cache.entry("prices", published_source(), code)
    if stored := disk_cache.read(path):
        return msgspec.msgpack.decode(stored, type=_Table)
    from tokmill.prices import genai_table

    keys = {name: genai_table.makers_key(name) for name in sorted(genai_table.usual_names())}
    table = _Table(genai_table.prices(), keys, genai_table.windows(), genai_table.url_patterns())
    disk_cache.write(path, msgspec.msgpack.encode(table))
    return table
