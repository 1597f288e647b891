"""Array operations. The array's type picks the CUDA kernel or its Numba twin."""
