"""These kernels write JSON objects whose values are spans of another text."""

from tokmill.base.array_types import I64, U8
from tokmill.inputs.json_bytes import COMMA, OBJECT_END, OBJECT_START
from tokmill.jit.arrays import Text
from tokmill.jit.intrinsics import BLOCK_BYTES, store_block, text_block
from tokmill.jit.kernel import entry_point, inlined


@inlined
def _copy(text: Text, start: int, end: int, out: U8, size: int) -> int:
    """Put a span at `out[size:]`, which has BLOCK_BYTES to spare, and return the new size."""
    for offset in range(0, end - start, BLOCK_BYTES):
        store_block(out, size + offset, text_block(text, start + offset))
    return size + end - start


@entry_point
def write_objects(text: Text, starts: I64, ends: I64, keys: Text, key_offsets: I64, out: U8) -> int:
    """Write objects, with a comma after each, and return their size.

    Each object has a span in turn for each of the keys, which come with their quotes and colon.
    A key whose span is empty is left out. `out` has BLOCK_BYTES to spare.
    """
    key_count = len(key_offsets) - 1
    size = 0
    for first in range(0, len(starts), key_count):
        out[size] = OBJECT_START
        size += 1
        for key in range(key_count):
            if starts[first + key] < ends[first + key]:
                size = _copy(keys, key_offsets[key], key_offsets[key + 1], out, size)
                size = _copy(text, starts[first + key], ends[first + key], out, size)
                out[size] = COMMA
                size += 1
        if out[size - 1] == COMMA:
            size -= 1
        out[size] = OBJECT_END
        out[size + 1] = COMMA
        size += 2
    return size
