"""This module writes the LLVM IR of the *wrapper*, through which Python calls an entry point.

Numba's own wrapper would need Numba to be imported wherever it runs.
"""

import functools
from typing import Any

from llvmlite import ir

from tokmill.jit.compiling import numba_private
from tokmill.jit.compiling.signatures import signature_of
from tokmill.jit.compiling.translating import symbol_of
from tokmill.jit.emitting import ADDRESS, WORD
from tokmill.jit.kernel_class import AnyKernel
from tokmill.jit.machine_code import ENTRY_SYMBOL

# This is Python's METH_FASTCALL convention:
#     PyObject *function(PyObject *self, PyObject **objects, Py_ssize_t object_count)
_FASTCALL = ir.FunctionType(ADDRESS, [ADDRESS, ADDRESS.as_pointer(), WORD])


@functools.cache
def wrapper_of(kernel: AnyKernel) -> str:
    """Return the IR of a function that converts its arguments and calls the kernel without the GIL.

    Its `self` must be a Python function that raises a pickled error.
    """
    with numba_private.compiler_lock():
        context = numba_private.target_context()
        module = context.create_module("wrapper")
        _WrapperEmitter(context, module, kernel).emit()
        return str(module)


class _WrapperEmitter:
    def __init__(self, context: Any, module: Any, kernel: AnyKernel) -> None:
        self._context = context
        self._kernel = kernel
        self._signature = signature_of(kernel.function)
        function = ir.Function(module, _FASTCALL, ENTRY_SYMBOL)
        self._raise_pickled, self._objects, self._object_count = function.args
        self._builder = ir.IRBuilder(function.append_basic_block())
        self._python = context.get_python_api(self._builder)
        self._borrowed: list[Any] = []  # the arguments so far that hold an object's buffer

    def emit(self) -> None:
        self._check_argument_count()
        args = [self._convert_argument(index) for index in range(len(self._signature.args))]

        thread_state = self._python.save_thread()  # releases the GIL
        status, result = numba_private.call(
            self._context, self._builder, symbol_of(self._kernel), self._signature, args
        )
        self._python.restore_thread(thread_state)

        with self._builder.if_then(status.is_error, likely=False):
            self._raise(status)
        self._return(self._python.from_native_value(self._signature.return_type, result))

    def _check_argument_count(self) -> None:
        expected = len(self._signature.args)
        is_wrong = self._builder.icmp_signed("!=", self._object_count, WORD(expected))
        with self._builder.if_then(is_wrong, likely=False):
            message = f"{self._kernel.__name__} takes {expected} arguments"
            self._python.err_set_string("PyExc_TypeError", message)
            self._return(self._python.get_null_object())

    def _convert_argument(self, index: int) -> Any:
        python_object = self._builder.load(self._builder.gep(self._objects, [WORD(index)]))
        native = self._python.to_native_value(self._signature.args[index], python_object)
        with self._builder.if_then(native.is_error, likely=False):
            self._return(self._python.get_null_object())
        if native.cleanup:
            self._borrowed.append(native)
        return native.value

    def _raise(self, status: Any) -> None:
        """Raise in Python what the kernel raised."""
        address, size = numba_private.pickled_error(self._builder, status)
        pickled = self._python.bytes_from_string_and_size(address, self._builder.zext(size, WORD))
        null = self._python.call_function_objargs(self._raise_pickled, [pickled])
        self._python.decref(pickled)
        self._return(null)

    def _return(self, result: Any) -> None:
        """Release the borrowed buffers, and leave the wrapper. A null result means an error."""
        for native in self._borrowed:
            native.cleanup()
        self._builder.ret(result)
