"""This module teaches Numba the spans and bundles of `jit/arrays.py`.

It does so in Numba's usual four parts. A *model* lays a type out in IR, and *unboxing* makes a
value of it from a Python object. A *template* gives an expression its types, and *lowering* emits
the expression's IR.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_builtin,
    lower_getattr_generic,
    models,
    register_model,
    unbox,
)

from tokmill.jit.arrays import WORDS_PER_FIELD, address_attribute
from tokmill.jit.compiling.numba_private import AbstractTemplate, AttributeTemplate, infer_global
from tokmill.jit.emitting import HALF_WORD, WORD, call_llvm, element_pointer, span_length

_CONTIGUOUS_BUFFER = HALF_WORD(8)  # Python's PyBUF_ND


class SpanType(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any) -> None:
        self.element = element
        self.read_as = types.int64 if isinstance(element, types.Integer) else element
        super().__init__(f"Span[{element}]")


class BundleType(types.Type):  # type: ignore[misc]
    def __init__(self, bundle_class: type, fields: dict[str, Any]) -> None:
        self.address_attribute = address_attribute(bundle_class)
        self.fields = fields  # the Numba type of each, by name
        super().__init__(f"{bundle_class.__module__}.{bundle_class.__qualname__}")


@register_model(SpanType)
class _SpanModel(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, span_type: SpanType) -> None:
        members = [("data", types.CPointer(span_type.element)), ("size", types.int64)]
        super().__init__(manager, span_type, members)


@register_model(BundleType)
class _BundleModel(models.PrimitiveModel):  # type: ignore[misc]
    """A bundle is a pointer to its directory."""

    def __init__(self, manager: Any, bundle_type: BundleType) -> None:
        super().__init__(manager, bundle_type, WORD.as_pointer())


def _make_span(context: Any, builder: Any, span_type: SpanType, data: Any, length: Any) -> Any:
    pointer = builder.bitcast(data, context.get_data_type(span_type.element).as_pointer())
    struct_type = context.get_value_type(span_type)
    return cgutils.make_anonymous_struct(builder, [pointer, length], struct_type)


def _load_word(builder: Any, words: Any, index: int) -> Any:
    return builder.load(builder.gep(words, [WORD(index)]))


@unbox(SpanType)
def _unbox_span(span_type: SpanType, source: Any, unboxing: Any) -> Any:
    """Borrow the memory of any contiguous buffer whose items have the right size."""
    builder = unboxing.builder
    python = unboxing.pyapi
    view = python.alloca_buffer()

    def release() -> None:
        call_llvm(builder, "PyBuffer_Release", ir.VoidType(), view)

    status = call_llvm(builder, "PyObject_GetBuffer", HALF_WORD, source, view, _CONTIGUOUS_BUFFER)
    is_borrowed = cgutils.is_null(builder, status)
    # A Py_buffer starts with the words buf, obj, len and itemsize.
    view_words = builder.bitcast(view, WORD.as_pointer())
    first_words = [_load_word(builder, view_words, index) for index in range(4)]
    address, _owner, byte_count, item_size = first_words

    expected_item_size = WORD(span_type.element.bitwidth // 8)
    sizes_differ = builder.icmp_signed("!=", item_size, expected_item_size)
    has_wrong_items = builder.and_(is_borrowed, sizes_differ)
    with builder.if_then(has_wrong_items, likely=False):
        release()
        python.err_set_string("PyExc_TypeError", f"expected an array of {span_type.element}")

    data = builder.inttoptr(address, cgutils.voidptr_t)
    length = builder.udiv(byte_count, expected_item_size)
    span = _make_span(unboxing.context, builder, span_type, data, length)
    is_error = builder.or_(builder.not_(is_borrowed), has_wrong_items)
    return NativeValue(span, is_error=is_error, cleanup=release)


@unbox(BundleType)
def _unbox_bundle(bundle_type: BundleType, source: Any, unboxing: Any) -> Any:
    """Read the address of a bundle's directory from its attribute."""
    builder = unboxing.builder
    python = unboxing.pyapi
    address_slot = cgutils.alloca_once_value(builder, WORD(0))
    attribute = python.object_getattr_string(source, bundle_type.address_attribute)
    with builder.if_then(cgutils.is_not_null(builder, attribute), likely=True):
        builder.store(python.long_as_longlong(attribute), address_slot)
        python.decref(attribute)
    directory = builder.inttoptr(builder.load(address_slot), WORD.as_pointer())
    return NativeValue(directory, is_error=cgutils.is_null(builder, attribute))


@infer_getattr
class _FieldTemplate(AttributeTemplate):  # type: ignore[misc]
    key = BundleType

    def generic_resolve(self, bundle_type: BundleType, name: str) -> Any:
        return bundle_type.fields.get(name)


@lower_getattr_generic(BundleType)
def _lower_field(
    context: Any, builder: Any, bundle_type: BundleType, directory: Any, name: str
) -> Any:
    def directory_word(index: int) -> Any:
        word = _load_word(builder, directory, index)
        # This lets LLVM keep the field in a register across stores to the arrays.
        word.set_metadata("invariant.load", builder.module.add_metadata([]))
        return word

    field_type = bundle_type.fields[name]
    first_index = WORDS_PER_FIELD * list(bundle_type.fields).index(name)
    first_word = directory_word(first_index)
    if isinstance(field_type, SpanType):
        data = builder.inttoptr(first_word, cgutils.voidptr_t)
        length = directory_word(first_index + 1)
        return _make_span(context, builder, field_type, data, length)
    if isinstance(field_type, BundleType):
        return builder.inttoptr(first_word, WORD.as_pointer())
    return context.cast(builder, first_word, types.int64, field_type)


@infer_global(len)
class _LengthTemplate(AbstractTemplate):  # type: ignore[misc]
    def generic(self, given_types: Any, _keywords: Any) -> Any:
        if not isinstance(given_types[0], SpanType):
            return None
        return types.int64(*given_types)


@infer_global(operator.getitem)
class _GetItemTemplate(AbstractTemplate):  # type: ignore[misc]
    def generic(self, given_types: Any, _keywords: Any) -> Any:
        span_type, index_type = given_types
        if not isinstance(span_type, SpanType):
            return None
        if isinstance(index_type, types.Integer):
            return span_type.read_as(span_type, types.int64)
        if index_type == types.slice2_type:  # a slice with no step
            return span_type(span_type, index_type)
        return None


@infer_global(operator.setitem)
class _SetItemTemplate(AbstractTemplate):  # type: ignore[misc]
    def generic(self, given_types: Any, _keywords: Any) -> Any:
        span_type = given_types[0]
        if not isinstance(span_type, SpanType):
            return None
        return types.none(span_type, types.int64, span_type.read_as)


@lower_builtin(len, SpanType)
def _lower_length(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    (span,) = args
    return span_length(builder, span)


@lower_builtin(operator.getitem, SpanType, types.Integer)
def _lower_get_item(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    span_type = signature.args[0]
    span, index = args
    element = builder.load(element_pointer(context, builder, span, index))
    return context.cast(builder, element, span_type.element, span_type.read_as)


@lower_builtin(operator.getitem, SpanType, types.SliceType)
def _lower_get_slice(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Cut a slice's stop to the span's length. Its start must lie within the span."""
    span_type, slice_type = signature.args
    span, slice_value = args
    bounds = context.make_helper(builder, slice_type, slice_value)
    length = span_length(builder, span)
    stops_inside = builder.icmp_signed("<", bounds.stop, length)
    stop = builder.select(stops_inside, bounds.stop, length)
    count = builder.sub(stop, bounds.start)
    data = element_pointer(context, builder, span, bounds.start, count)
    return _make_span(context, builder, span_type, data, count)


@lower_builtin(operator.setitem, SpanType, types.Integer, types.Number)
def _lower_set_item(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    span_type = signature.args[0]
    span, index, value = args
    element = context.cast(builder, value, span_type.read_as, span_type.element)
    builder.store(element, element_pointer(context, builder, span, index))
    return context.get_dummy_value()
