"""Teaching Numba what annotations stand for, and how to call operations and other kernels."""

import functools
import operator
import typing
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import lower_builtin, models, register_model, typeof_impl

from tokmill.jit import arrays
from tokmill.jit.compiling.numba_private import AbstractTemplate, infer_global
from tokmill.jit.compiling.spans import BundleType, SpanType
from tokmill.jit.emitting import Operation, Vector
from tokmill.jit.words import Words, spread

_SCALARS: dict[Any, Any] = {
    int: types.int64,
    bool: types.boolean,
    float: types.float64,
    np.float32: types.float32,
    type(None): types.none,
}
_INSTRUCTIONS_ON_WORDS = {
    operator.add: "add",
    operator.sub: "sub",
    operator.mul: "mul",
    operator.and_: "and_",
    operator.or_: "or_",
    operator.xor: "xor",
    operator.lshift: "shl",
    operator.rshift: "lshr",
}


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, vector: type[Vector]) -> None:
        self.held_as = vector.held_as
        super().__init__(vector.__name__)


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: _VectorType) -> None:
        super().__init__(manager, vector, vector.held_as)


@functools.cache
def numba_type(hint: Any) -> Any:
    """The type that an annotation stands for."""
    if hint in arrays.ELEMENTS:
        return SpanType(getattr(types, arrays.ELEMENTS[hint]))
    if hint in _SCALARS:
        return _SCALARS[hint]
    if typing.get_origin(hint) is tuple:
        return types.Tuple([numba_type(member) for member in typing.get_args(hint)])
    if issubclass(hint, Vector):
        return _VectorType(hint)
    fields = {name: numba_type(field) for name, field in arrays.fields_of(hint).items()}
    return BundleType(hint, arrays.address_name(hint), fields)


def signature_of(function: Callable[..., Any]) -> Any:
    *arguments, result = map(numba_type, typing.get_type_hints(function).values())
    return result(*arguments)


def function_type(declaration: Callable[..., Any], emit: Callable[..., Any]) -> Any:
    """Of a function that takes what `declaration` does, and whose calls `emit` turns into IR."""
    *hints, result = typing.get_type_hints(declaration).values()

    class Signature(AbstractTemplate):  # type: ignore[misc]
        key = object()

        def generic(self, args: Any, keywords: Any) -> Any:
            if keywords or len(args) != len(hints):
                return None
            pairs = zip(hints, args, strict=True)
            taken = [given if hint is Any else numba_type(hint) for hint, given in pairs]
            return numba_type(result)(*taken)

    @lower_builtin(Signature.key, types.VarArg(types.Any))
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = emit(context, builder, *args)
        return context.get_dummy_value() if signature.return_type is types.none else value

    return types.Function(Signature)


@functools.cache
def _type_of_operation(operation: Operation) -> Any:
    return function_type(operation.declaration, operation.emit)


def _define_on_words(function: Any, instruction: str) -> None:
    words = numba_type(Words)

    @infer_global(function)
    class Signature(AbstractTemplate):  # type: ignore[misc]
        def generic(self, args: Any, _: Any) -> Any:
            if args[0] != words:
                return None
            return words(words, words if args[1] == words else types.int64)

    @lower_builtin(function, _VectorType, _VectorType)
    @lower_builtin(function, _VectorType, types.Integer)
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(args[0], spread(builder, args[1]))


typeof_impl.register(Operation, lambda operation, _: _type_of_operation(operation))
for _function, _instruction in _INSTRUCTIONS_ON_WORDS.items():
    _define_on_words(_function, _instruction)
