"""These kernels put text in a normal form, in the three steps of Unicode's annex 15.

The steps are taken only around the characters that the form may change. Any other character
does not depend on what comes before it.
"""

import numpy as np

from tokmill.base.array_types import I64, U8, U32
from tokmill.jit.arrays import Bundle
from tokmill.jit.intrinsics import copy
from tokmill.jit.kernel import entry_point, inlined, kernel

# A *part* is a code point of decomposed text, with its combining class above these bits.
CODE_BITS = 21

_CODE_MASK = (1 << CODE_BITS) - 1
_NO_CLASS = 256
_ABSENT = -1
_NO_ROOM = -1


class NormalForm(Bundle):
    quick_classes: U8  # by code point: 0 for one that neither changes nor joins the one before
    codes: I64  # sorted: all that have a mapping or a combining class
    part_starts: U32
    parts: U32  # of the full decomposition of each of `codes`
    composing_pairs: I64  # sorted: the two code points that make each of `composites`
    composites: U32


def normalize(text: str, form: NormalForm) -> str:
    if text.isascii() or not len(form.quick_classes):
        return text
    codes = np.frombuffer(text.encode("utf-32-le"), np.uint32)
    capacity = 2 * len(codes)
    while True:
        out = np.empty(capacity, np.uint32)
        size = _normalize(form, codes, out)
        if size != _NO_ROOM:
            return str(out[:size].data, "utf-32-le")
        capacity *= 4


@kernel
def _index_in(keys: I64, key: int) -> int:
    low = 0
    high = len(keys)
    while low < high:
        middle = (low + high) >> 1
        if keys[middle] < key:
            low = middle + 1
        else:
            high = middle
    return low if low < len(keys) and keys[low] == key else _ABSENT


@inlined
def _decompose(form: NormalForm, codes: U32, out: U32) -> int:
    size = 0
    for at in range(len(codes)):
        index = _index_in(form.codes, codes[at])
        if index == _ABSENT:
            parts = codes[at : at + 1]
        else:
            parts = form.parts[form.part_starts[index] : form.part_starts[index + 1]]
        if size + len(parts) > len(out):
            return _NO_ROOM
        copy(parts, out[size:])
        size += len(parts)
    return size


@inlined
def _sort_by_class(marks: U32, spare: U32) -> None:
    """A pass for each class that is there, so a long run of marks takes linear time."""
    size = 0
    wanted = 0
    while size < len(marks):
        next_wanted = _NO_CLASS
        for at in range(len(marks)):
            own = marks[at] >> CODE_BITS
            if own == wanted:
                spare[size] = marks[at]
                size += 1
            elif wanted < own < next_wanted:
                next_wanted = own
        wanted = next_wanted
    copy(spare[:size], marks)


@inlined
def _order_marks(parts: U32, spare: U32) -> None:
    start = 0
    for end in range(len(parts) + 1):
        if end == len(parts) or parts[end] >> CODE_BITS == 0:
            if end - start > 1:
                _sort_by_class(parts[start:end], spare)
            start = end + 1


@inlined
def _compose(form: NormalForm, parts: U32) -> int:
    """The composed code points take the place of the parts. Returns their number."""
    size = 0
    starter = _ABSENT
    last_class = 0
    for at in range(len(parts)):
        code = parts[at] & _CODE_MASK
        own_class = parts[at] >> CODE_BITS
        is_blocked = starter < size - 1 and last_class >= own_class
        if starter != _ABSENT and not is_blocked:
            pair = _index_in(form.composing_pairs, parts[starter] << CODE_BITS | code)
            if pair != _ABSENT:
                parts[starter] = form.composites[pair]
                continue
        if own_class == 0:
            starter = size
        last_class = own_class
        parts[size] = code
        size += 1
    return size


@entry_point
def _normalize(form: NormalForm, codes: U32, out: U32) -> int:
    """Write the normal form of `codes`, and return its length or _NO_ROOM."""
    size = 0
    start = 0
    while start < len(codes):
        end = start + 1
        while end < len(codes) and form.quick_classes[codes[end]]:
            end += 1
        if size == len(out):
            return _NO_ROOM
        if end == start + 1 and not form.quick_classes[codes[start]]:
            out[size] = codes[start]
            size += 1
        else:
            half = (size + len(out)) >> 1  # the other half is for sorting
            count = _decompose(form, codes[start:end], out[size:half])
            if count == _NO_ROOM:
                return _NO_ROOM
            _order_marks(out[size : size + count], out[half:])
            size += _compose(form, out[size : size + count])
        start = end
    return size
