"""Teaching Numba the spans and bundles of `arrays`: how they are held, read and passed in."""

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

from tokmill.jit.compiling.numba_private import AbstractTemplate, AttributeTemplate, infer_global
from tokmill.jit.emitting import HALF_WORD, WORD, call_llvm, element_pointer

_CONTIGUOUS = HALF_WORD(8)  # PyBUF_ND


class SpanType(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any) -> None:
        self.element = element
        self.read_as = types.int64 if isinstance(element, types.Integer) else element
        super().__init__(f"Span[{element}]")


class BundleType(types.Type):  # type: ignore[misc]
    def __init__(self, bundle: type, address_name: str, fields: dict[str, Any]) -> None:
        self.address_name = address_name
        self.fields = fields
        super().__init__(f"{bundle.__module__}.{bundle.__qualname__}")


@register_model(SpanType)
class _SpanModel(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, span: SpanType) -> None:
        members = [("data", types.CPointer(span.element)), ("size", types.int64)]
        super().__init__(manager, span, members)


@register_model(BundleType)
class _BundleModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, bundle: BundleType) -> None:
        super().__init__(manager, bundle, WORD.as_pointer())


def _make_span(context: Any, builder: Any, span: SpanType, data: Any, size: Any) -> Any:
    pointer = builder.bitcast(data, context.get_data_type(span.element).as_pointer())
    return cgutils.make_anonymous_struct(builder, [pointer, size], context.get_value_type(span))


@unbox(SpanType)
def _unbox_span(span: SpanType, source: Any, c: Any) -> Any:
    """Borrow the memory of any contiguous buffer whose items have the right size."""
    builder = c.builder
    view = c.pyapi.alloca_buffer()

    def release() -> None:
        call_llvm(builder, "PyBuffer_Release", ir.VoidType(), view)

    failure = call_llvm(builder, "PyObject_GetBuffer", HALF_WORD, source, view, _CONTIGUOUS)
    borrowed = cgutils.is_null(builder, failure)
    # A Py_buffer starts with the words buf, obj, len and itemsize.
    words = builder.bitcast(view, WORD.as_pointer())
    address, _, length, item_size = (builder.load(builder.gep(words, [WORD(i)])) for i in range(4))
    expected = WORD(span.element.bitwidth // 8)
    wrong_items = builder.and_(borrowed, builder.icmp_signed("!=", item_size, expected))
    with builder.if_then(wrong_items, likely=False):
        release()
        c.pyapi.err_set_string("PyExc_TypeError", f"expected an array of {span.element}")
    data = builder.inttoptr(address, cgutils.voidptr_t)
    return NativeValue(
        _make_span(c.context, builder, span, data, builder.udiv(length, expected)),
        is_error=builder.or_(builder.not_(borrowed), wrong_items),
        cleanup=release,
    )


@unbox(BundleType)
def _unbox_bundle(bundle: BundleType, source: Any, c: Any) -> Any:
    address = cgutils.alloca_once_value(c.builder, WORD(0))
    attribute = c.pyapi.object_getattr_string(source, bundle.address_name)
    with c.builder.if_then(cgutils.is_not_null(c.builder, attribute), likely=True):
        c.builder.store(c.pyapi.long_as_longlong(attribute), address)
        c.pyapi.decref(attribute)
    directory = c.builder.inttoptr(c.builder.load(address), WORD.as_pointer())
    return NativeValue(directory, is_error=cgutils.is_null(c.builder, attribute))


@infer_getattr
class _BundleFields(AttributeTemplate):  # type: ignore[misc]
    key = BundleType

    def generic_resolve(self, bundle: BundleType, name: str) -> Any:
        return bundle.fields.get(name)


@lower_getattr_generic(BundleType)
def _read_field(context: Any, builder: Any, bundle: BundleType, directory: Any, name: str) -> Any:
    def word(index: int) -> Any:
        value = builder.load(builder.gep(directory, [WORD(index)]))
        # Lets LLVM keep the field in a register across stores to the arrays.
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value

    field, first = bundle.fields[name], 2 * list(bundle.fields).index(name)
    if isinstance(field, SpanType):
        data = builder.inttoptr(word(first), cgutils.voidptr_t)
        return _make_span(context, builder, field, data, word(first + 1))
    if isinstance(field, BundleType):
        return builder.inttoptr(word(first), WORD.as_pointer())
    return context.cast(builder, word(first), types.int64, field)


@infer_global(len)
class _Length(AbstractTemplate):  # type: ignore[misc]
    def generic(self, args: Any, _: Any) -> Any:
        return types.int64(*args) if isinstance(args[0], SpanType) else None


@infer_global(operator.getitem)
class _GetItem(AbstractTemplate):  # type: ignore[misc]
    def generic(self, args: Any, _: Any) -> Any:
        span, index = args
        if isinstance(span, SpanType) and isinstance(index, types.Integer):
            return span.read_as(span, types.int64)
        if isinstance(span, SpanType) and index == types.slice2_type:
            return span(span, index)
        return None


@infer_global(operator.setitem)
class _SetItem(AbstractTemplate):  # type: ignore[misc]
    def generic(self, args: Any, _: Any) -> Any:
        span = args[0]
        return types.none(span, types.int64, span.read_as) if isinstance(span, SpanType) else None


@lower_builtin(len, SpanType)
def _length(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.extract_value(args[0], 1)


@lower_builtin(operator.getitem, SpanType, types.Integer)
def _get_item(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    span = signature.args[0]
    value = builder.load(element_pointer(context, builder, *args))
    return context.cast(builder, value, span.element, span.read_as)


@lower_builtin(operator.getitem, SpanType, types.SliceType)
def _get_slice(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    bounds = context.make_helper(builder, signature.args[1], args[1])
    size = builder.extract_value(args[0], 1)
    stop = builder.select(builder.icmp_signed("<", bounds.stop, size), bounds.stop, size)
    count = builder.sub(stop, bounds.start)
    data = element_pointer(context, builder, args[0], bounds.start, count)
    return _make_span(context, builder, signature.args[0], data, count)


@lower_builtin(operator.setitem, SpanType, types.Integer, types.Number)
def _set_item(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    span = signature.args[0]
    value = context.cast(builder, args[2], span.read_as, span.element)
    builder.store(value, element_pointer(context, builder, args[0], args[1]))
    return context.get_dummy_value()
