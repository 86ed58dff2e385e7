"""This package has what kernels are written with, and turns them into Python functions.

To write a kernel, see `kernel` for the decorators and `arrays` for the types of its arguments.
`intrinsics`, `words`, `bit_lists` and `hashing` have bit and SIMD operations for it to call, and
`emitting` is how such an operation is declared.

When Python first calls a kernel, `keys` hashes its code, and `machine_code` looks for that hash in
`disk_cache`, for each of the `cpus` whose code this machine can run. If it finds none,
`compiling/` makes the code.
"""
