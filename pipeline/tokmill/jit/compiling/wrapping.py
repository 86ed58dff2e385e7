"""The function through which Python calls an entry point, as LLVM IR."""

import functools
from typing import Any

from llvmlite import ir

from tokmill.jit.compiling import numba_private
from tokmill.jit.compiling.signatures import signature_of
from tokmill.jit.compiling.translating import symbol_of
from tokmill.jit.emitting import ADDRESS, WORD
from tokmill.jit.kernel import Kernel
from tokmill.jit.machine_code import ENTRY_SYMBOL


@functools.cache
def wrapper_of(kernel: Kernel[..., Any]) -> str:
    """A function in Python's METH_FASTCALL convention that calls the kernel without the GIL.

    Its `self` is a Python function that raises a pickled error. Numba's own wrapper would need
    Numba to be imported wherever it runs.
    """
    with numba_private.compiler_lock():
        context = numba_private.target_context()
        module = context.create_module("wrapper")
        _Wrapper(context, module, kernel).emit()
        return str(module)


class _Wrapper:
    def __init__(self, context: Any, module: Any, kernel: Kernel[..., Any]) -> None:
        self._context = context
        self._kernel = kernel
        self._signature = signature_of(kernel.function)
        kind = ir.FunctionType(ADDRESS, [ADDRESS, ADDRESS.as_pointer(), WORD])
        function = ir.Function(module, kind, ENTRY_SYMBOL)
        self._raise_pickled, self._objects, self._object_count = function.args
        self._builder = ir.IRBuilder(function.append_basic_block())
        self._python = context.get_python_api(self._builder)
        self._borrowed: list[Any] = []

    def emit(self) -> None:
        builder = self._builder
        python = self._python
        expected = len(self._signature.args)
        is_miscounted = builder.icmp_signed("!=", self._object_count, WORD(expected))
        with builder.if_then(is_miscounted, likely=False):
            message = f"{self._kernel.__name__} takes {expected} arguments"
            python.err_set_string("PyExc_TypeError", message)
            self._leave(python.get_null_object())
        args = [self._argument(index) for index in range(expected)]

        thread = python.save_thread()
        symbol = symbol_of(self._kernel)
        status, result = numba_private.call(self._context, builder, symbol, self._signature, args)
        python.restore_thread(thread)

        with builder.if_then(status.is_error, likely=False):
            address, size = numba_private.pickled_error(builder, status)
            pickled = python.bytes_from_string_and_size(address, builder.zext(size, WORD))
            nothing = python.call_function_objargs(self._raise_pickled, [pickled])
            python.decref(pickled)
            self._leave(nothing)
        self._leave(python.from_native_value(self._signature.return_type, result))

    def _argument(self, index: int) -> Any:
        given = self._builder.load(self._builder.gep(self._objects, [WORD(index)]))
        native = self._python.to_native_value(self._signature.args[index], given)
        with self._builder.if_then(native.is_error, likely=False):
            self._leave(self._python.get_null_object())
        if native.cleanup:
            self._borrowed.append(native)
        return native.value

    def _leave(self, result: Any) -> None:
        for native in self._borrowed:
            native.cleanup()
        self._builder.ret(result)
