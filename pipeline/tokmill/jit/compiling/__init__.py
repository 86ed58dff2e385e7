"""Turning kernels into machine code. This is imported only when the disk cache lacks some.

    kernel -> LLVM IR (`translating`) -> an entry point's object file (`linking`)

A signature is all that a caller needs of its callee, so each kernel is translated once, alone, and
in any process. Numba by itself would optimize each one again in every caller.
"""
