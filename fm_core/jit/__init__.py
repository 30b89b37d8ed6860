"""The ground that Numba kernels stand on: decorators, explicit vectors and a hash table."""
