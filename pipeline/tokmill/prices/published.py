"""This module gives the published prices, as far as it can without importing genai-prices.

That package takes longer to load than a small job does to run. So its table, and its answers for
the usual names, are kept in the disk cache, and `genai_table` is imported only for the rest.
"""

import functools
import re
from importlib import metadata
from pathlib import Path

import msgspec

from tokmill.jit import disk_cache
from tokmill.prices.names import is_same_model

# The table has no window for these models. Google's pages for them give this one.
_GEMINI_WITHOUT_WINDOW = re.compile(
    r"google/gemini-(2\.5-pro|2\.5-flash-preview|3(\.1)?-pro-preview)"
)
_GEMINI_WINDOW = 1_048_576


class _CachedTable(msgspec.Struct):
    prices: dict[str, str]  # encoded periods, by key
    makers_keys: dict[str, str | None]  # by the usual names of models
    windows: dict[str, int]  # by key
    url_patterns: dict[str, str]  # by provider
    loosely_matched_names: dict[str, list[str]]  # by key
    copied_keys: set[str]


@functools.cache
def published_source() -> str:
    """Return the name and version of the package that the prices come from."""
    return f"genai-prices {metadata.version('genai-prices')}"


def published_prices() -> dict[str, str]:
    """Return the encoded periods of each key. A key has the form `provider/model`."""
    return _table().prices


def published_window(key: str) -> int | None:
    """Return how many tokens fit in a model's context, if that is known."""
    if window := _table().windows.get(key):
        return window
    return _GEMINI_WINDOW if _GEMINI_WITHOUT_WINDOW.fullmatch(key) else None


def published_providers() -> list[str]:
    """Return the id of each provider in the table."""
    return list(_table().url_patterns)


def provider_at(url: str) -> str | None:
    """Return the id of the provider that serves this URL."""
    for provider, pattern in _table().url_patterns.items():
        if re.match(pattern, url):
            return provider
    return None


def provider_named(name: str) -> str | None:
    """Return the id of the provider that goes by this name."""
    if name in _table().url_patterns:
        return name
    from tokmill.prices import genai_table

    return genai_table.provider_named(name)


def makers_key(name: str) -> str | None:
    """Return the key for a model at the provider that makes it."""
    if name in _table().makers_keys:
        return _table().makers_keys[name]
    from tokmill.prices import genai_table

    return genai_table.makers_key(name)


def key_at(provider: str, name: str) -> str | None:
    """Return the key for a model at a provider."""
    key = _table().makers_keys.get(name)
    if key and key.startswith(f"{provider}/"):
        return key
    from tokmill.prices import genai_table

    return genai_table.key_at(provider, name)


def is_only_similar(name: str, key: str) -> bool:
    """Tell whether a name that has led to a key may be another model's, which the table lacks."""
    listed_names = _table().loosely_matched_names.get(key)
    return listed_names is not None and not is_same_model(name, listed_names)


def is_copied(key: str) -> bool:
    """Tell whether the table has filled an entry with the price of another seller."""
    return key in _table().copied_keys


@functools.cache
def _table() -> _CachedTable:
    code_hash = disk_cache.source_hash(Path(__file__).parent)
    path = disk_cache.entry("prices", published_source(), code_hash)
    if stored := disk_cache.read(path):
        return msgspec.msgpack.decode(stored, type=_CachedTable)
    from tokmill.prices import genai_table

    usual_names = sorted(genai_table.usual_names())
    table = _CachedTable(
        prices=genai_table.prices(),
        makers_keys={name: genai_table.makers_key(name) for name in usual_names},
        windows=genai_table.windows(),
        url_patterns=genai_table.url_patterns(),
        loosely_matched_names=genai_table.loosely_matched_names(),
        copied_keys=genai_table.copied_keys(),
    )
    disk_cache.write(path, msgspec.msgpack.encode(table))
    return table
