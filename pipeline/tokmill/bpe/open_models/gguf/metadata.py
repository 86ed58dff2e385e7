"""The keys and values at the start of a GGUF file. The weights that follow are never read."""

import struct
from collections.abc import Callable
from typing import Any, BinaryIO

MAGIC = b"GGUF"

_STRING, _ARRAY = 8, 9
_NUMBERS = dict(zip([*range(8), 10, 11, 12], "BbHhIif?Qqd", strict=True))  # as `struct` codes
_VERSIONS = (2, 3)
_DEEPEST = 8


def read_metadata(file: BinaryIO, most_bytes: int) -> dict[str, Any]:
    """ValueError if it is not valid, or is longer than `most_bytes`."""
    left = most_bytes

    def take(size: int) -> bytes:
        nonlocal left
        if (left := left - size) < 0:
            raise ValueError(
                f"its metadata is damaged, or over the limit of {most_bytes >> 20} MiB"
            )
        if len(data := file.read(size)) < size:
            raise ValueError("it ends inside its metadata. Its download may have been cut short")
        return data

    magic, version, _, count = struct.unpack("<4sIQQ", take(24))
    if magic != MAGIC:
        raise ValueError("it does not start as a GGUF file does")
    if version not in _VERSIONS:
        raise ValueError(f"it is GGUF version {version}, and not little-endian version 2 or 3")
    metadata = {}
    for _ in range(count):
        key, kind = _string(take), int.from_bytes(take(4), "little")
        (metadata[key],) = _values(take, kind, 1, _DEEPEST)
    return metadata


def _string(take: Callable[[int], bytes]) -> str:
    # Some files have tokens that are not UTF-8. No text is ever encoded to them.
    return take(int.from_bytes(take(8), "little")).decode(errors="backslashreplace")


def _values(take: Callable[[int], bytes], kind: int, count: int, depth: int) -> list[Any]:
    if kind == _STRING:
        return [_string(take) for _ in range(count)]
    if kind == _ARRAY and depth:
        headers = (struct.unpack("<IQ", take(12)) for _ in range(count))
        return [_values(take, inner, size, depth - 1) for inner, size in headers]
    if kind not in _NUMBERS:
        raise ValueError(f"its metadata has a value of unknown type {kind}, or is nested too deep")
    data = take(count * struct.calcsize(_NUMBERS[kind]))
    return list(struct.unpack(f"<{count}{_NUMBERS[kind]}", data))
