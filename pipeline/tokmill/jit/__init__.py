"""What kernels are written with: the decorator, their argument types, bit and SIMD operations."""
