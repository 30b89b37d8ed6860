"""Support for Numba kernels: decorators, the disk cache, SIMD vectors and a hash table."""
