"""This module reads protobuf's wire format, as far as a SentencePiece model needs it."""

from collections.abc import Iterator
from typing import Any

# A field's key is its number, above three bits that give its wire type.
_WIRE_TYPES = 8
_VARINT = 0
_LENGTH_DELIMITED = 2
_SIZES_OF_FIXED_TYPES = {1: 8, 5: 4}
_LONGEST_VARINT = 10


def read_fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """Yield each field's number, and its integer or its bytes.

    Raise LookupError if the message is cut short or damaged.
    """
    at = 0
    while at < len(message):
        key, at = _read_varint(message, at)
        number, wire_type = divmod(key, _WIRE_TYPES)
        if wire_type == _VARINT:
            value, at = _read_varint(message, at)
            yield number, value
            continue
        if wire_type == _LENGTH_DELIMITED:
            size, at = _read_varint(message, at)
        else:
            size = _SIZES_OF_FIXED_TYPES[wire_type]
        if at + size > len(message):
            raise IndexError
        yield number, message[at : at + size]
        at += size


def _read_varint(message: bytes, at: int) -> tuple[int, int]:
    """Return the value and where it ends. Each byte has seven bits of it, the lowest first."""
    value = 0
    for index in range(_LONGEST_VARINT):
        byte = message[at + index]
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, at + index + 1
    raise IndexError
