"""What a kernel can be given: ints, floats, flat arrays, and bundles of those.

Inside a kernel an array is a *span*, a pointer and a length. Next to a Numba array it has
- no reference count, and one type whether it is writable or not;
- no negative indices: with bounds checks on, `a[-1]` is an error;
- no mixed arithmetic: every integer is read as an int64, and cut to size when it is stored.
"""

import dataclasses
import functools
import operator
import sys
import typing
from collections.abc import Callable
from typing import Any, Self, TypeAlias

import numpy as np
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
from numpy.typing import NDArray

from tokmill.jit.numba_private import AbstractTemplate, AttributeTemplate, infer_global

# Numba calls the code below with no kernel naming it, so all of it is in every kernel's key.
IMPORTED_CODE = sys._getframe().f_code

U8: TypeAlias = NDArray[np.uint8]
U16: TypeAlias = NDArray[np.uint16]
U32: TypeAlias = NDArray[np.uint32]
I32: TypeAlias = NDArray[np.int32]
I64: TypeAlias = NDArray[np.int64]
F32: TypeAlias = NDArray[np.float32]
F64: TypeAlias = NDArray[np.float64]
Text: TypeAlias = bytes | memoryview | U8

WORD = ir.IntType(64)
_ELEMENTS: dict[Any, str] = {
    U8: "uint8",
    U16: "uint16",
    U32: "uint32",
    I32: "int32",
    I64: "int64",
    F32: "float32",
    F64: "float64",
    Text: "uint8",
}
_SCALARS: dict[Any, Any] = {
    int: types.int64,
    bool: types.boolean,
    float: types.float64,
    np.float32: types.float32,
    type(None): types.none,
}


@dataclasses.dataclass(frozen=True, eq=False)
class Bundle:
    """Base of frozen dataclasses of arrays, ints and other bundles that kernels take whole.

    A kernel receives one pointer, to a directory with two words for each field, so a bundle of
    any size costs nothing to pass. The arrays' contents may change; the fields never do.
    """

    def __post_init__(self) -> None:
        words: list[int] = []
        for name, hint in _fields(type(self)).items():
            value = getattr(self, name)
            if hint in _ELEMENTS:
                if value.dtype != _ELEMENTS[hint] or not value.flags.c_contiguous:
                    raise TypeError(f"{name} must be a contiguous array of {_ELEMENTS[hint]}")
                words += value.ctypes.data, value.size
            else:
                is_bundle = isinstance(value, Bundle)
                words += getattr(value, _address_name(hint)) if is_bundle else value, 0
        directory = np.array(words, np.int64)
        object.__setattr__(self, "_directory", directory)
        object.__setattr__(self, _address_name(type(self)), directory.ctypes.data)

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy needs its own directory.
        return type(self), tuple(self.by_name().values())

    def by_name(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _fields(type(self))}

    @classmethod
    def taken_from(cls, by_name: dict[str, Any]) -> Self:
        """Its fields are removed from the dict."""
        return cls(*map(by_name.pop, _fields(cls)))


def line_aligned_zeros(size: int, dtype: type) -> np.ndarray:
    """Zeros that start on a CPU cache line, so that a bucket of 64 bytes is one memory access."""
    raw = np.zeros(size * np.dtype(dtype).itemsize + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][: len(raw) - 64].view(dtype)


_fields: Callable[[type], dict[str, Any]] = functools.cache(typing.get_type_hints)


def _address_name(bundle: type) -> str:
    """The attribute is named for the class, so that the wrong kind of bundle is an error."""
    return f"_address_of_{bundle.__name__}"


class SpanType(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any) -> None:
        self.element = element
        self.read_as = types.int64 if isinstance(element, types.Integer) else element
        super().__init__(f"Span[{element}]")


class BundleType(types.Type):  # type: ignore[misc]
    def __init__(self, bundle: type) -> None:
        self.address_name = _address_name(bundle)
        self.fields = {name: numba_type(hint) for name, hint in _fields(bundle).items()}
        super().__init__(f"{bundle.__module__}.{bundle.__qualname__}")


def declare_value(hint: type, held_as: Any) -> None:
    """Let annotations name one more kind of value, which kernels pass among themselves."""
    _SCALARS[hint] = held_as


def numba_type(hint: Any) -> Any:
    """The type that a kernel's annotation stands for."""
    if hint in _ELEMENTS:
        return SpanType(getattr(types, _ELEMENTS[hint]))
    if typing.get_origin(hint) is tuple:
        return types.Tuple([numba_type(member) for member in typing.get_args(hint)])
    return _SCALARS[hint] if hint in _SCALARS else BundleType(hint)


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


def element_pointer(context: Any, builder: Any, span: Any, index: Any, count: Any = 1) -> Any:
    """The address of `count` elements from `index` on, checked when bounds checks are on."""
    if context.enable_boundscheck:
        size = builder.extract_value(span, 1)
        count = WORD(count) if isinstance(count, int) else count
        outside = builder.or_(
            builder.icmp_unsigned(">", index, size),
            builder.icmp_unsigned(">", count, builder.sub(size, index)),
        )
        with cgutils.if_unlikely(builder, outside):
            context.call_conv.return_user_exc(builder, IndexError, ("index is out of bounds",))
    return builder.gep(builder.extract_value(span, 0), [index])


@unbox(SpanType)
def _unbox_span(span: SpanType, source: Any, c: Any) -> Any:
    """Borrow the memory of any contiguous buffer whose items have the right size."""
    builder, contiguous = c.builder, ir.IntType(32)(8)  # PyBUF_ND
    view = c.pyapi.alloca_buffer()
    view_type = ir.FunctionType(contiguous.type, [source.type, view.type, contiguous.type])
    get_buffer = cgutils.get_or_insert_function(builder.module, view_type, "PyObject_GetBuffer")
    borrowed = cgutils.is_null(builder, builder.call(get_buffer, [source, view, contiguous]))
    # A Py_buffer starts with the words buf, obj, len and itemsize.
    words = builder.bitcast(view, WORD.as_pointer())
    address, _, length, item_size = (builder.load(builder.gep(words, [WORD(i)])) for i in range(4))
    expected = WORD(span.element.bitwidth // 8)
    wrong_items = builder.and_(borrowed, builder.icmp_signed("!=", item_size, expected))
    with builder.if_then(wrong_items, likely=False):
        c.pyapi.release_buffer(view)
        c.pyapi.err_set_string("PyExc_TypeError", f"expected an array of {span.element}")
    data = builder.inttoptr(address, cgutils.voidptr_t)
    return NativeValue(
        _make_span(c.context, builder, span, data, builder.udiv(length, expected)),
        is_error=builder.or_(builder.not_(borrowed), wrong_items),
        cleanup=lambda: c.pyapi.release_buffer(view),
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
