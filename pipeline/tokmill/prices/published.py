"""The published prices. genai-prices takes longer to load than a small job does to run, so its
table, and its answers for the usual names, are kept in the disk cache.
"""

import functools
from importlib import metadata
from pathlib import Path

import msgspec

from tokmill.jit import disk_cache


class _Table(msgspec.Struct):
    prices: dict[str, str]
    keys: dict[str, str | None]


@functools.cache
def published_source() -> str:
    return f"genai-prices {metadata.version('genai-prices')}"


def published_prices() -> dict[str, str]:
    """Packed periods by `provider/model`."""
    return _table().prices


@functools.lru_cache(maxsize=4096)
def published_key(model_name: str) -> str | None:
    """Whose price holds for a model, if anyone's."""
    if (name := model_name.strip().lower()) in _table().keys:
        return _table().keys[name]
    from tokmill.prices import genai_table

    return genai_table.key_of(name)


@functools.cache
def _table() -> _Table:
    code = disk_cache.source_hash(Path(__file__).parent)
    path = disk_cache.entry("prices", published_source(), code)
    if stored := disk_cache.read(path):
        return msgspec.msgpack.decode(stored, type=_Table)
    from tokmill.prices import genai_table

    keys = {name: genai_table.key_of(name) for name in sorted(genai_table.usual_names())}
    table = _Table(genai_table.prices(), keys)
    disk_cache.write(path, msgspec.msgpack.encode(table))
    return table
