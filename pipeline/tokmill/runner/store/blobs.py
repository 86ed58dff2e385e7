"""A manifest compresses its tallies and its settings, which can hold a whole table of prices."""

import pyarrow as pa

_SIZE_BYTES = 8  # a blob starts with the size of what it holds


def compressed(data: bytes) -> bytes:
    body: bytes = pa.compress(data, "zstd", asbytes=True)
    return len(data).to_bytes(_SIZE_BYTES, "little") + body


def decompressed(blob: bytes) -> pa.Buffer:
    size = int.from_bytes(blob[:_SIZE_BYTES], "little")
    return pa.decompress(memoryview(blob)[_SIZE_BYTES:], size, "zstd")
