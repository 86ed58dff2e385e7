"""This module reads the keys and values at the start of a GGUF file, and never its weights."""

import struct
from typing import Any, BinaryIO

MAGIC = b"GGUF"

_VERSIONS = (2, 3)
_FILE_HEADER = struct.Struct(
    "<4sIQQ"
)  # the magic, the version, and the numbers of tensors and keys
_ARRAY_HEADER = struct.Struct("<IQ")  # the type of the elements, and their number
_MAX_DEPTH = 8  # of arrays in arrays

# GGUF numbers its types of value so.
_STRING = 8
_ARRAY = 9
_STRUCT_CODES = {
    0: "B",
    1: "b",
    2: "H",
    3: "h",
    4: "I",
    5: "i",
    6: "f",
    7: "?",
    10: "Q",
    11: "q",
    12: "d",
}


def read_metadata(file: BinaryIO, max_bytes: int) -> dict[str, Any]:
    """Read the metadata. Raise ValueError if it is not valid, or is longer than `max_bytes`."""
    reader = _MetadataReader(file, max_bytes)
    magic, version, _, key_count = _FILE_HEADER.unpack(reader.take(_FILE_HEADER.size))
    if magic != MAGIC:
        raise ValueError(f"it is not a GGUF file: it starts with {magic!r}, and not with {MAGIC!r}")
    if version not in _VERSIONS:
        raise ValueError(
            f"it is GGUF version {version}, but tokmill reads only versions 2 and 3, little-endian"
        )
    metadata = {}
    for _ in range(key_count):
        key = reader.string()
        value_type = int.from_bytes(reader.take(4), "little")
        (value,) = reader.values(value_type, count=1, depth_left=_MAX_DEPTH)
        metadata[key] = value
    return metadata


class _MetadataReader:
    """The reader checks each size before it reads, so a damaged one cannot exhaust memory."""

    def __init__(self, file: BinaryIO, max_bytes: int) -> None:
        self._file = file
        self._max_bytes = max_bytes
        self._bytes_left = max_bytes

    def take(self, size: int) -> bytes:
        self._bytes_left -= size
        if self._bytes_left < 0:
            raise ValueError(
                f"its metadata is damaged, or over the limit of {self._max_bytes >> 20} MiB"
            )
        data = self._file.read(size)
        if len(data) < size:
            raise ValueError("it ends inside its metadata. Its download may have been cut short")
        return data

    def string(self) -> str:
        size = int.from_bytes(self.take(8), "little")
        # Some files have tokens that are not UTF-8. No text is ever encoded to them.
        return self.take(size).decode(errors="backslashreplace")

    def values(self, value_type: int, count: int, depth_left: int) -> list[Any]:
        if value_type == _STRING:
            return [self.string() for _ in range(count)]
        if value_type == _ARRAY:
            if depth_left == 0:
                raise ValueError(f"its metadata has arrays nested more than {_MAX_DEPTH} deep")
            return [self._array(depth_left - 1) for _ in range(count)]
        if value_type not in _STRUCT_CODES:
            raise ValueError(f"its metadata is damaged: a value has the unknown type {value_type}")
        code = _STRUCT_CODES[value_type]
        data = self.take(count * struct.calcsize(code))
        return list(struct.unpack(f"<{count}{code}", data))

    def _array(self, depth_left: int) -> list[Any]:
        element_type, count = _ARRAY_HEADER.unpack(self.take(_ARRAY_HEADER.size))
        return self.values(element_type, count, depth_left)
