"""This module teaches Numba what annotations stand for, and how to call operations and kernels.

Numba writes a signature as `result_type(*argument_types)`. A template's `generic` returns the
signature that a call with these argument types takes, or None if the template does not apply.
"""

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
from tokmill.jit.words import Words, as_words

_SCALAR_TYPES: dict[Any, Any] = {
    int: types.int64,
    bool: types.boolean,
    float: types.float64,
    np.float32: types.float32,
    type(None): types.none,
}
# The builder's method for each operator of `Words`.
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
        self.llvm_type = vector.llvm_type
        super().__init__(vector.__name__)


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: _VectorType) -> None:
        super().__init__(manager, vector, vector.llvm_type)


@functools.cache
def numba_type(annotation: Any) -> Any:
    """Return the type that an annotation stands for."""
    if annotation in arrays.ELEMENT_DTYPES:
        return SpanType(getattr(types, arrays.ELEMENT_DTYPES[annotation]))
    if annotation in _SCALAR_TYPES:
        return _SCALAR_TYPES[annotation]
    if typing.get_origin(annotation) is tuple:
        return types.Tuple([numba_type(member) for member in typing.get_args(annotation)])
    if issubclass(annotation, Vector):
        return _VectorType(annotation)
    fields = {name: numba_type(field) for name, field in arrays.fields_of(annotation).items()}
    return BundleType(annotation, fields)


def signature_of(function: Callable[..., Any]) -> Any:
    """Return the signature that a function's annotations give."""
    *argument_types, result_type = map(numba_type, typing.get_type_hints(function).values())
    return result_type(*argument_types)


def function_type(declaration: Callable[..., Any], emit: Callable[..., Any]) -> Any:
    """Return the type of a function that is called like `declaration`, with IR from `emit`."""
    *annotations, result_annotation = typing.get_type_hints(declaration).values()

    class Template(AbstractTemplate):  # type: ignore[misc]
        key = object()  # Numba finds `lower_call` by this

        def generic(self, given_types: Any, keywords: Any) -> Any:
            if keywords or len(given_types) != len(annotations):
                return None
            argument_types = [
                given_type if annotation is Any else numba_type(annotation)
                for annotation, given_type in zip(annotations, given_types, strict=True)
            ]
            result_type = numba_type(result_annotation)
            return result_type(*argument_types)

    @lower_builtin(Template.key, types.VarArg(types.Any))
    def lower_call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = emit(context, builder, *args)
        if signature.return_type is types.none:
            return context.get_dummy_value()
        return result

    return types.Function(Template)


@functools.cache
def _type_of_operation(operation: Operation) -> Any:
    return function_type(operation.declaration, operation.emit)


def _define_operator_on_words(python_operator: Any, instruction: str) -> None:
    words_type = numba_type(Words)

    @infer_global(python_operator)
    class Template(AbstractTemplate):  # type: ignore[misc]
        def generic(self, given_types: Any, _keywords: Any) -> Any:
            if given_types[0] != words_type:
                return None
            right_type = words_type if given_types[1] == words_type else types.int64
            return words_type(words_type, right_type)

    @lower_builtin(python_operator, _VectorType, _VectorType)
    @lower_builtin(python_operator, _VectorType, types.Integer)
    def lower_operator(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right = args
        emit_instruction = getattr(builder, instruction)
        return emit_instruction(left, as_words(builder, right))


typeof_impl.register(Operation, lambda operation, _context: _type_of_operation(operation))
for _operator, _instruction in _INSTRUCTIONS_ON_WORDS.items():
    _define_operator_on_words(_operator, _instruction)
