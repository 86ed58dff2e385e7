"""This package turns kernels into machine code. It is imported only if the disk cache lacks some.

    kernel -> LLVM IR (`translating`) -> an entry point's object file (`wrapping`, `linking`)

`compiler` drives those steps. A signature is all that a caller needs of its callee, so each kernel
is translated once, alone, and in any process. Numba by itself would optimize each one again in
every caller.
"""
