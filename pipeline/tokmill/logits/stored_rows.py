"""This module emits the LLVM IR that loads logits, from each *storage* that they may be in."""

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from tokmill.jit.emitting import (
    HALF_WORD,
    WORD,
    copy_bytes,
    element_pointer,
    span_length,
    splat,
    unpacked,
    variable,
)
from tokmill.logits.lanes import DOUBLE, LANES, SINGLE, Lanes

# These are the storages. Kernels take them as plain ints.
FLOAT32 = 0
FLOAT16 = 1
BFLOAT16 = 2
FLOAT64 = 3

_INT16 = ir.IntType(16)
_SINGLES = ir.VectorType(SINGLE, LANES)
_BITS_OF_SINGLES = ir.VectorType(HALF_WORD, LANES)
# Each of these also gives the type that its storage is loaded as.
_MINUS_INFINITY_BY_STORAGE = {
    FLOAT32: SINGLE(-math.inf),
    FLOAT16: _INT16(0xFC00),
    BFLOAT16: _INT16(0xFF80),
    FLOAT64: DOUBLE(-math.inf),
}


class StoredRow:
    """This loads from the bytes of a row, in a storage that is known while code is emitted."""

    def __init__(self, context: Any, builder: Any, data: Any, storage: int) -> None:
        self._context = context
        self._builder = builder
        self._data = data
        self._storage = storage
        self._minus_infinity = _MINUS_INFINITY_BY_STORAGE[storage]
        self._stored_type = self._minus_infinity.type
        self.item_size = context.get_abi_sizeof(self._stored_type)
        self.element = DOUBLE if storage == FLOAT64 else SINGLE  # holds the row's values exactly

    def address(self, index: Any, count: int = 0) -> Any:
        """Return the address of a logit. A bounds check covers `count` logits from there."""
        offset = self._builder.mul(index, WORD(self.item_size))
        size = count * self.item_size
        return element_pointer(self._context, self._builder, self._data, offset, size)

    def logit(self, index: Any) -> Any:
        """Load one logit, as a double."""
        builder = self._builder
        pointer = builder.bitcast(self.address(index, count=1), self._stored_type.as_pointer())
        in_every_lane = splat(builder, builder.load(pointer, align=1), LANES)
        return self._as_floats(in_every_lane).first()

    def lanes(self, index: Any) -> Lanes:
        """Load from `index` on, with -inf past the row's end. Memory there is never touched."""
        builder = self._builder
        vector_type = ir.VectorType(self._stored_type, LANES)
        offset = builder.mul(index, WORD(self.item_size))
        bytes_left = builder.sub(span_length(builder, self._data), offset)
        address = self.address(index)
        # The source is the row itself, or a padded copy if less than a vector of it is left.
        source_slot = variable(builder, builder.bitcast(address, vector_type.as_pointer()))
        is_short = builder.icmp_signed("<", bytes_left, WORD(LANES * self.item_size))
        with builder.if_then(is_short, likely=False):
            padded = variable(builder, vector_type([self._minus_infinity] * LANES))
            copy_bytes(builder, "memcpy", padded, address, bytes_left)
            builder.store(padded, source_slot)
        source = builder.load(source_slot)
        return self._as_floats(builder.load(source, align=1))

    def _as_floats(self, stored: Any) -> Lanes:
        if self._storage == BFLOAT16:
            return _from_bfloat16(self._builder, stored)
        if self._storage == FLOAT16:
            return _from_float16(self._builder, stored)
        return Lanes(self._builder, stored)


def _from_bfloat16(builder: Any, stored: Any) -> Lanes:
    """A bfloat16 is the high half of a float32."""
    bits = builder.shl(builder.zext(stored, _BITS_OF_SINGLES), _BITS_OF_SINGLES(16))
    return Lanes(builder, builder.bitcast(bits, _SINGLES))


def _from_float16(builder: Any, stored: Any) -> Lanes:
    """LLVM's own conversion calls a function that the C library lacks, on CPUs without F16C."""
    # This shift lines the mantissa up with a float32's. The 5 bits of the exponent become the low
    # ones of its 8, and the sign is copied to all bits above them.
    shifted = builder.shl(builder.sext(stored, _BITS_OF_SINGLES), _BITS_OF_SINGLES(23 - 10))
    without_sign_copies = _BITS_OF_SINGLES(0x8FFFE000)
    float32_exponent = _BITS_OF_SINGLES(0x7F800000)
    float16_exponent = _BITS_OF_SINGLES(0x0F800000)

    if_finite = builder.bitcast(builder.and_(shifted, without_sign_copies), _SINGLES)
    if_not_finite = builder.bitcast(builder.or_(shifted, float32_exponent), _SINGLES)
    exponent = builder.and_(shifted, float16_exponent)
    is_not_finite = builder.icmp_unsigned("==", exponent, float16_exponent)
    # The exponent still has float16's bias of 15, where a float32's is 127.
    rebiased = Lanes(builder, if_finite) * 2.0 ** (127 - 15)
    return rebiased.replaced(is_not_finite, Lanes(builder, if_not_finite))


def for_its_storage(context: Any, builder: Any, row: Any, emit: Callable[[StoredRow], Any]) -> Any:
    """Call `emit` for each storage, and emit a switch among the results on the row's storage.

    So the choice is made when the kernel runs, and one kernel serves all storages.
    """
    data, row_storage = unpacked(builder, row)
    done = builder.append_basic_block()
    blocks = {storage: builder.append_basic_block() for storage in _MINUS_INFINITY_BY_STORAGE}
    switch = builder.switch(row_storage, default=blocks[FLOAT32])
    results = []
    last_blocks = []
    for storage, block in blocks.items():
        switch.add_case(WORD(storage), block)
        builder.position_at_end(block)
        results.append(emit(StoredRow(context, builder, data, storage)))
        last_blocks.append(builder.block)
        builder.branch(done)

    builder.position_at_end(done)
    chosen = builder.phi(results[0].type)
    for result, last_block in zip(results, last_blocks, strict=True):
        chosen.add_incoming(result, last_block)
    return chosen
